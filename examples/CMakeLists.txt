add_subdirectory(hosts)
add_subdirectory(mpi_train)
