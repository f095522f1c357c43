rankwise_sources(
  PUBLIC call.h call_options.h communicator.h device.h device_manager.h group.h group_manager.h
         interop.h job.h mesh.h status.h work.h
  COMMON call.cc collective.cc communicator.cc device_manager.cc group.cc group_maker.cc
         group_manager.cc group_state.cc helper_thread.cc job.cc job_state.cc mesh.cc
         open_transfers.cc placement.cc prepare_calls.cc signature.cc single_card.cc startup.cc
         host/copy.cc host/flat_collectives.cc host/host_backend.cc host/network.cc host/reduce.cc
         host/tiered_collectives.cc
         host/uneven_all_to_all.cc
         monitor/call_failure.cc monitor/inquirer.cc monitor/ledger.cc monitor/messages.cc
         monitor/mismatch_report.cc monitor/monitor.cc monitor/prober.cc monitor/process_exit.cc
         monitor/watchdog.cc monitor/watched_group.cc monitor/watchlist.cc
         mpi/control_channel.cc mpi/mpi_pipe.cc mpi/request.cc mpi/session.cc
         outputs/job_outputs.cc outputs/layout.cc outputs/observe_calls.cc outputs/summary.cc
         shm/arena.cc shm/direct.cc shm/neighbour.cc shm/shared_memory.cc shm/shm_collectives.cc
         shm/shm_pipe.cc shm/staged.cc shm/trials.cc
  CUDA nccl/call_tracker.cc nccl/nccl_backend.cc nccl/nccl_calls.cc
       nccl/nccl_comm.cc
  KERNELS nccl/reduction_kernels.cu
  NO_CUDA no_cuda.cc)

add_subdirectory(training)
