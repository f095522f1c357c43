# The library is linked from separate sets of objects, so that the tests can link the same objects
# against a simulated GPU. The shared library exports the public API alone. The command, and the
# tests and benchmarks that reach inside, link rankwise_static instead.

add_library(rankwise_internal INTERFACE) # What code inside the library compiles against.
target_include_directories(rankwise_internal INTERFACE
                           ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR})
target_link_libraries(rankwise_internal INTERFACE
                      fmt::fmt hwy::hwy nlohmann_json::nlohmann_json PkgConfig::sodium
                      rankwise_mpi_headers Threads::Threads ${CMAKE_DL_LIBS})

add_library(rankwise SHARED)
add_library(rankwise::rankwise ALIAS rankwise)
target_compile_features(rankwise INTERFACE cxx_std_20)
file(GLOB_RECURSE public_headers CONFIGURE_DEPENDS include/*.h)
target_sources(rankwise PUBLIC FILE_SET HEADERS BASE_DIRS include FILES ${public_headers})
set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_link_options(rankwise PRIVATE LINKER:-Bsymbolic-functions LINKER:--version-script=${exports})
set_target_properties(rankwise PROPERTIES
                      LINK_DEPENDS ${exports}
                      VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
                      INSTALL_RPATH_USE_LINK_PATH ON)

add_library(rankwise_static STATIC EXCLUDE_FROM_ALL)
target_link_libraries(rankwise_static PUBLIC rankwise_internal)

function(rankwise_object_library name)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL)
  target_link_libraries(${name} PUBLIC rankwise_internal PRIVATE ${ARGN})
  set_target_properties(${name} PROPERTIES CXX_VISIBILITY_PRESET hidden
                        CUDA_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
endfunction()

function(rankwise_add_objects name)
  rankwise_object_library(${name} ${ARGN})
  target_link_libraries(rankwise PRIVATE $<BUILD_INTERFACE:${name}>)
  target_link_libraries(rankwise_static PRIVATE ${name})
endfunction()

rankwise_add_objects(rankwise_common)
target_compile_definitions(rankwise_common PRIVATE RANKWISE_VERSION="${PROJECT_VERSION}"
                                                   RANKWISE_MPI_LIBRARY="${RANKWISE_MPI_LIBRARY}")
target_include_directories(rankwise_common SYSTEM PRIVATE ${ASIO_INCLUDE_DIR})
# Older releases of Asio do not see that Clang has C++20's coroutines.
target_compile_definitions(rankwise_common PRIVATE ASIO_HAS_CO_AWAIT ASIO_HAS_STD_COROUTINE
                                                   ASIO_NO_DEPRECATED)
target_compile_options(rankwise_common PRIVATE -fopenmp-simd) # The pragma alone; no OpenMP runtime.
if(RANKWISE_HAS_CUDA)
  rankwise_add_objects(rankwise_cuda rankwise_cuda_headers)
  rankwise_add_objects(rankwise_kernels rankwise_cuda_headers)
  target_link_libraries(rankwise PRIVATE $<BUILD_INTERFACE:rankwise_cuda_libraries>)
  target_link_libraries(rankwise_static PRIVATE rankwise_cuda_libraries)
  if(SKBUILD)
    rankwise_object_library(rankwise_no_cuda) # A wheel also holds a build for the CPU alone.
  endif()
else()
  rankwise_add_objects(rankwise_no_cuda)
endif()

# Adds a folder's files:
#   COMMON   sources of every build
#   CUDA     host code that calls CUDA or NCCL
#   KERNELS  device code
#   NO_CUDA  what a CPU-only build has in place of the last two
function(rankwise_sources)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "" "COMMON;CUDA;KERNELS;NO_CUDA")
  target_sources(rankwise_common PRIVATE ${arg_COMMON})
  if(RANKWISE_HAS_CUDA)
    target_sources(rankwise_cuda PRIVATE ${arg_CUDA})
    target_sources(rankwise_kernels PRIVATE ${arg_KERNELS})
  endif()
  if(TARGET rankwise_no_cuda)
    target_sources(rankwise_no_cuda PRIVATE ${arg_NO_CUDA})
  endif()
endfunction()
