# A user's project. It enables C++ alone, whether or not Rankwise is built with CUDA.
cmake_minimum_required(VERSION 3.23)
project(consumer LANGUAGES CXX)

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(rankwise GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
  FetchContent_MakeAvailable(rankwise)
else()
  find_package(rankwise 0.1 REQUIRED)
endif()

add_executable(consumer consumer.cc)
target_link_libraries(consumer PRIVATE rankwise::rankwise)

if(ADOPT_MPI)
  find_package(MPI REQUIRED)
  add_executable(adopter adopter.cc)
  target_link_libraries(adopter PRIVATE rankwise::rankwise MPI::MPI_CXX)
endif()
