add_executable(bench_buckets bench_buckets.cc)
target_link_libraries(bench_buckets PRIVATE rankwise rankwise_internal MPI::MPI_CXX)

add_executable(bench_recording bench_recording.cc)
target_link_libraries(bench_recording PRIVATE rankwise rankwise_internal)

if(RANKWISE_HAS_CUDA)
  add_library(bench_replay_objects OBJECT bench_replay.cc)
  target_link_libraries(bench_replay_objects PUBLIC rankwise_internal)
  add_executable(bench_replay)
  target_link_libraries(bench_replay PRIVATE bench_replay_objects rankwise)
  if(RANKWISE_BUILD_TESTS)
    add_executable(bench_replay_simulated) # For rehearsals of scripts/gpu-check.
    target_link_libraries(bench_replay_simulated PRIVATE bench_replay_objects rankwise_simulated)
  endif()
endif()
