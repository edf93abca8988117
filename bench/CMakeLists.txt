add_subdirectory(loading)
add_subdirectory(lifetime)
add_subdirectory(train)
