add_subdirectory(loading)
add_subdirectory(lifetime)
add_subdirectory(train)
add_subdirectory(isolation)
