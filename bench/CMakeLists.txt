add_subdirectory(loading)
