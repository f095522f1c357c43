find_package(CLI11 REQUIRED)

# Separate objects, so that the tests can link the command against a simulated GPU too.
add_library(rankwise_command_objects OBJECT
            attempt.cc hosts.cc info.cc info_launch.cc inspect.cc keeper.cc layout.cc main.cc
            mpirun.cc posix.cc protocol.cc rank_output.cc rank_state.cc roster.cc run.cc starter.cc
            text.cc bench/bench.cc bench/bench_report.cc bench/mpi_peer.cc bench/workload.cc)
target_link_libraries(rankwise_command_objects PUBLIC rankwise_internal PRIVATE CLI11::CLI11)
target_compile_definitions(rankwise_command_objects PRIVATE RANKWISE_VERSION="${PROJECT_VERSION}")
# CLI11 and JSON are slow to optimise, and nothing here is hot.
set_source_files_properties(info.cc inspect.cc main.cc PROPERTIES COMPILE_OPTIONS -O0)

if(RANKWISE_HAS_CUDA)
  add_library(rankwise_command_cuda OBJECT bench/nccl_peer.cc gpu_libraries_cuda.cc)
  target_link_libraries(rankwise_command_cuda PRIVATE rankwise_internal rankwise_cuda_headers)
  set(gpu_part rankwise_command_cuda rankwise_cuda_libraries)
else()
  set(gpu_part rankwise_command_no_cuda)
endif()
if(TARGET rankwise_no_cuda)
  add_library(rankwise_command_no_cuda OBJECT bench/no_nccl_peer.cc gpu_libraries_no_cuda.cc)
  target_link_libraries(rankwise_command_no_cuda PRIVATE rankwise_internal)
endif()

add_executable(rankwise_command)
target_link_libraries(rankwise_command PRIVATE rankwise_command_objects rankwise_static ${gpu_part})
set_target_properties(rankwise_command PROPERTIES OUTPUT_NAME rankwise)
