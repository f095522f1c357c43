# Finds nvcc, the CUDA runtime and NCCL. Sets RANKWISE_HAS_CUDA and defines:
#   rankwise_cuda_headers   the vendors' headers alone
#   rankwise_cuda_libraries the vendors' headers and libraries

macro(rankwise_go_without_cuda reason)
  set(RANKWISE_WHY_NO_CUDA "${reason}" CACHE INTERNAL "")
  message(STATUS "Rankwise: CPU-only build (${reason})")
  return()
endmacro()

set(RANKWISE_HAS_CUDA OFF)
set(RANKWISE_WHY_NO_CUDA "" CACHE INTERNAL "") # The scripts read it.
string(TOUPPER "${RANKWISE_CUDA}" cuda_wanted)
if(NOT cuda_wanted)
  rankwise_go_without_cuda("RANKWISE_CUDA is off")
endif()

find_package(CUDAToolkit 12.0 QUIET)
if(CUDAToolkit_FOUND)
  set(nccl_hints ${NCCL_ROOT} $ENV{NCCL_ROOT} ${CUDAToolkit_BIN_DIR}/..)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${nccl_hints} PATH_SUFFIXES include)
  find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${nccl_hints} PATH_SUFFIXES lib lib64)
endif()

if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  set(cuda_missing "the CUDA toolkit, 12.0 or later, was not found")
elseif(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
  set(cuda_missing "NCCL was not found. Set NCCL_ROOT to the folder that holds include/nccl.h")
endif()
if(cuda_missing AND cuda_wanted STREQUAL "AUTO")
  rankwise_go_without_cuda("${cuda_missing}")
elseif(cuda_missing)
  message(FATAL_ERROR "RANKWISE_CUDA is on, but ${cuda_missing}")
endif()

if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Code for sm_X0 runs on every sm_XY; the last entry adds PTX for later cards.
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90-real 100-real 120)
  else()
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
  endif()
endif()
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
enable_language(CUDA)

# CMake before 3.25.2 does not know that nvcc speaks C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)

# The kernel bodies also run on the CPU, and must give the same bits there: nothing is contracted.
set(cuda_options --fmad=false --expt-relaxed-constexpr
    -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
if(RANKWISE_WERROR)
  list(APPEND cuda_options --Werror=all-warnings)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${cuda_options}>")

add_library(rankwise_cuda_headers INTERFACE)
target_include_directories(rankwise_cuda_headers SYSTEM
                           INTERFACE ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR})
add_library(rankwise_cuda_libraries INTERFACE)
target_link_libraries(rankwise_cuda_libraries
                      INTERFACE rankwise_cuda_headers CUDA::cudart ${NCCL_LIBRARY})

set(RANKWISE_HAS_CUDA ON)
message(STATUS "Rankwise: GPU build with CUDA ${CUDAToolkit_VERSION} and ${NCCL_LIBRARY}")
