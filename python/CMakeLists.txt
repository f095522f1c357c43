# The target rankwise_python makes the package importable with PYTHONPATH=<build>/python.

execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/rankwise)

# Optimised for size, a small call would take 40% longer.
nanobind_add_module(rankwise_python NB_SUPPRESS_WARNINGS NOMINSIZE
                    src/arguments.cc src/array.cc src/call_site.cc src/callbacks.cc
                    src/collectives.cc src/context.cc src/gil.cc src/job.cc src/module.cc
                    src/ops.cc src/producer.cc src/sampler.cc src/signals.cc src/streams.cc
                    src/tensor.cc src/work.cc)
target_link_libraries(rankwise_python PRIVATE rankwise fmt::fmt)
target_include_directories(rankwise_python PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(rankwise_python PRIVATE RANKWISE_VERSION="${PROJECT_VERSION}")
set_target_properties(rankwise_python PROPERTIES OUTPUT_NAME _core
                                                 LIBRARY_OUTPUT_DIRECTORY ${package})

if(RANKWISE_HAS_CUDA)
  set(gpu_libraries "libcudart.so.${CUDAToolkit_VERSION_MAJOR} libnccl.so.2")
endif()
file(CONFIGURE OUTPUT ${package}/_build.py CONTENT "GPU_LIBRARIES = '${gpu_libraries}'.split()\n")

if(SKBUILD)
  include(Wheel.cmake)
else()
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/rankwise rankwise/*)
  list(REMOVE_ITEM entries __pycache__)
  foreach(entry IN LISTS entries)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/rankwise/${entry} ${package}/${entry} SYMBOLIC)
  endforeach()
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/_rankwise_autoload.py
       ${CMAKE_CURRENT_BINARY_DIR}/_rankwise_autoload.py SYMBOLIC)

  # PyTorch finds entry points in a package's metadata, so the build gets those of pyproject.toml.
  file(READ ${PROJECT_SOURCE_DIR}/pyproject.toml project)
  string(REGEX MATCHALL "entry-points\\.\"[^\"]+\"]\n[^\n]+\n" entry_points "${project}")
  string(REGEX REPLACE ";?entry-points\\." "[" entry_points "${entry_points}")
  string(REPLACE "\"" "" entry_points "${entry_points}")
  set(metadata ${CMAKE_CURRENT_BINARY_DIR}/rankwise.dist-info)
  file(WRITE ${metadata}/entry_points.txt "${entry_points}")
  file(WRITE ${metadata}/METADATA "Name: rankwise\nVersion: ${PROJECT_VERSION}\n")
endif()
