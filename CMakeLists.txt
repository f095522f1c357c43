cmake_minimum_required(VERSION 3.23)
project(rankwise VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Devices, groups and collectives for distributed training")

option(RANKWISE_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(RANKWISE_BUILD_EXAMPLES "Build the examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(RANKWISE_BUILD_COMMAND "Build the rankwise command" ${PROJECT_IS_TOP_LEVEL})
option(RANKWISE_BUILD_PYTHON "Build the Python package, which needs nanobind" OFF)
option(RANKWISE_WERROR "Treat warnings as errors" OFF)
set(RANKWISE_CUDA AUTO CACHE STRING "Build the GPU backend: AUTO, ON or OFF")
set(RANKWISE_SANITIZE "" CACHE STRING "A value for -fsanitize, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
endif()

include(GNUInstallDirs)
include(cmake/Compiler.cmake)
include(cmake/Cuda.cmake)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)

add_subdirectory(src/rankwise)
if(NOT SKBUILD) # A wheel has a layout of its own.
  include(cmake/Install.cmake)
endif()

if(RANKWISE_BUILD_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  add_subdirectory(python)
endif()

if(RANKWISE_BUILD_EXAMPLES)
  add_subdirectory(benchmarks)
  add_subdirectory(examples)
endif()

if(RANKWISE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

include(cmake/Unity.cmake)
