# bench_ops.py loads this module, so that Rankwise and its Python peers run in one process.
add_library(op_contestants MODULE contestants.cc)
target_link_libraries(op_contestants PRIVATE rankwise_static)
if(RANKWISE_HAS_CUDA)
  target_sources(op_contestants PRIVATE gpu_peers.cu)
  target_link_libraries(op_contestants PRIVATE rankwise_cuda_libraries)
  # Thrust's kernels are not held to the rules for ours.
  set_source_files_properties(gpu_peers.cu PROPERTIES COMPILE_OPTIONS -Xptxas=--disable-warnings)
else()
  target_sources(op_contestants PRIVATE gpu_peers_no_cuda.cc)
endif()

add_executable(bench_sampler bench_sampler.cc)
target_link_libraries(bench_sampler PRIVATE rankwise fmt::fmt)
