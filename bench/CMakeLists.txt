add_subdirectory(loading)
add_subdirectory(lifetime)
