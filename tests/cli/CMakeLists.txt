add_subdirectory(run)
add_subdirectory(bench)
add_subdirectory(check)
