add_subdirectory(demo)
add_subdirectory(hosts)
add_subdirectory(mpi_train)
