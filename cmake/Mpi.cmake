# The library is compiled with MPI's header, and loads MPI by name when a job needs it.

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)

set(mpi_libraries ${MPI_CXX_LIBRARIES})
list(FILTER mpi_libraries INCLUDE REGEX "/libmpi(ch|_cray|_gnu_[0-9]+)?\\.so")
if(NOT mpi_libraries)
  message(FATAL_ERROR "Rankwise needs a shared MPI library, and found only ${MPI_CXX_LIBRARIES}")
endif()
list(GET mpi_libraries 0 mpi_library)
execute_process(COMMAND ${CMAKE_READELF} --dynamic ${mpi_library} OUTPUT_VARIABLE mpi_header
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCH "\\(SONAME\\)[^[]*\\[([^]]+)" mpi_header "${mpi_header}")
set(RANKWISE_MPI_LIBRARY ${CMAKE_MATCH_1})

add_library(rankwise_mpi_headers INTERFACE)
target_include_directories(rankwise_mpi_headers SYSTEM INTERFACE ${MPI_CXX_INCLUDE_DIRS})
target_compile_definitions(rankwise_mpi_headers INTERFACE ${MPI_CXX_COMPILE_DEFINITIONS})
if(NOT RANKWISE_PORTABLE) # The folder joins the run-time search path, as if the library were linked.
  cmake_path(GET mpi_library PARENT_PATH mpi_folder)
  target_link_directories(rankwise_mpi_headers INTERFACE ${mpi_folder})
endif()
