set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(NOT MPI_CXX_FOUND)
  message(STATUS "MPI was not found, so examples/mpi_train is left out")
  return()
endif()

add_executable(mpi_train mpi_train.cpp)
target_link_libraries(mpi_train PRIVATE Backplane::nn MPI::MPI_CXX)
