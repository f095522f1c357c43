rankwise_sources(
  COMMON call/call.cc call/collective.cc call/device_manager.cc call/group.cc call/group_manager.cc
         call/mesh_plan.cc call/prepare_calls.cc call/signature.cc
         cpu/cpu_backend.cc cpu/flat_collectives.cc cpu/matcher.cc cpu/pipes.cc cpu/reduce.cc
         cpu/tiered_collectives.cc cpu/transport_pipe.cc cpu/uneven_all_to_all.cc
         cpu/shm/arena.cc cpu/shm/autotuner.cc cpu/shm/direct.cc cpu/shm/gate.cc
         cpu/shm/neighbour.cc cpu/shm/shm_collectives.cc cpu/shm/shm_pipe.cc cpu/shm/staged.cc
         group/bindings.cc group/communicator.cc group/group_state.cc group/observe_calls.cc
         group/work.cc
         health/call_error.cc health/deadlock_detector.cc health/failure_record.cc
         health/group_status.cc health/hang_reporter.cc health/health.cc health/ledger.cc
         health/mismatch_report.cc health/monitor.cc health/notices.cc health/notifier.cc
         health/waiter.cc
         interop/interop.cc
         job/deadline.cc job/group_maker.cc job/job.cc job/job_state.cc job/last_meeting.cc
         job/leave.cc job/nccl_variables.cc job/placement.cc job/process_exit.cc job/startup.cc
         job/meeting/connect.cc job/meeting/connect_sockets.cc job/meeting/meeting.cc
         job/meeting/meeting_point.cc job/meeting/pmi.cc job/meeting/secret.cc
         job/meeting/socket_meeting.cc job/meeting/store_meeting.cc
         job/outputs/job_outputs.cc job/outputs/layout.cc job/outputs/summary.cc
         order/call_lane.cc order/callbacks.cc order/lane.cc order/transfer_lane.cc
         training/agreement.cc training/bucket.cc training/gradient_buckets.cc training/replicas.cc
         training/sampler.cc training/sampler_state.cc training/values.cc
         transport/exchange.cc transport/tags.cc
         transport/mpi/mpi_library.cc transport/mpi/mpi_request.cc transport/mpi/mpi_transport.cc
         transport/socket/handshake.cc transport/socket/inbox.cc transport/socket/interfaces.cc
         transport/socket/outbox.cc transport/socket/owned_socket.cc
         transport/socket/socket_maker.cc transport/socket/socket_transport.cc
  CUDA gpu/buffers_in_use.cc gpu/call_order.cc gpu/call_tracker.cc gpu/connections.cc
       gpu/nccl_backend.cc gpu/nccl_calls.cc gpu/nccl_comm.cc gpu/nccl_lane.cc
       gpu/nccl_lane_issue.cc gpu/nccl_memory.cc gpu/pair_lanes.cc gpu/reduction_chunks.cc
       gpu/reduction_recipe.cc gpu/tally.cc
  KERNELS gpu/hold_kernels.cu gpu/reduction_kernels.cu
          training/kernels.cu
  NO_CUDA gpu/no_cuda.cc
          training/no_cuda.cc)
