add_subdirectory(fixtures)
