#pragma once

// Every option of the context, in alphabetical order: OPTION(name, type, default, check, meaning).
// Typed access, access by name, the RANKWISE_<NAME> variables and the table in docs/context.md all
// come from here. The checks are in option_checks.h.
#define RANKWISE_OPTION_TABLE(OPTION)                                                          \
  OPTION(device_id, int64_t, 0, CheckDeviceId,                                                 \
         "This process's GPU, 0 to 4095. Unless you set it, `Job` does.")                      \
  OPTION(device_target, std::string, "auto", CheckTarget,                                      \
         "CPU, GPU, Ascend or auto, which takes a GPU where there is one.")                    \
  OPTION(dump_max_size, std::string, "1GB", CheckMemorySize, "The most that each rank dumps.") \
  OPTION(dump_names, std::string, "", AnyValue,                                                \
         "The calls or groups to dump, such as `All*,Range`. By default all.")                 \
  OPTION(dump_steps, std::string, "", CheckSteps,                                              \
         "The steps to dump, such as `0,10-19`. By default all.")                              \
  OPTION(enable_dump, bool, false, AnyValue,                                                   \
         "Saves the inputs and outputs of ops and collectives as .npy files.")                 \
  OPTION(enable_profiling, bool, false, AnyValue,                                              \
         "Writes the job's timeline, and names the rank that others wait for.")                \
  OPTION(end_process, bool, true, AnyValue,                                                    \
         "Whether a failed job may end this process, and set its exit status.")                \
  OPTION(grace, Seconds, Seconds(30), CheckGrace,                                              \
         "How long a rank that has been told of a failure may take to end.")                   \
  OPTION(hold_streams, bool, true, AnyValue,                                                   \
         "Whether later work on the GPU waits until a call has passed its check.")             \
  OPTION(mode, Mode, Mode::kPyNative, CheckMode,                                               \
         "In graph mode, a `Step` on the GPU is captured once and then replayed.")             \
  OPTION(network_interface, std::string, "", AnyValue,                                         \
         "The interfaces for sockets, such as `ib*` or `^docker0`. By default any.")           \
  OPTION(print_file_path, std::string, "", CheckFilePath,                                      \
         "The file that `Print` appends to. By default, standard output.")                     \
  OPTION(profiling_options, std::string, "", CheckProfilingOptions,                            \
         "A JSON object: where the timeline goes, and what it holds.")                         \
  OPTION(save_dump_path, std::string, ".", CheckFolderPath, "The dump's folder.")              \
  OPTION(save_graphs, bool, false, AnyValue,                                                   \
         "Saves each recorded `Step` and the job's layout as Graphviz files.")                 \
  OPTION(save_graphs_path, std::string, ".", CheckAbsoluteFolderPath,                          \
         "Their folder, which is created and stored as an absolute path.")                     \
  OPTION(seed, int64_t, -1, CheckSeed,                                                         \
         "Makes unseeded random ops repeatable. With -1 they differ in every run.")            \
  OPTION(shared_memory, bool, true, AnyValue,                                                  \
         "Whether CPU calls use shared memory inside a host. Otherwise, the transport.")       \
  OPTION(single_card, bool, false, AnyValue, "Test mode: all ranks of a host share one GPU.")  \
  OPTION(timeout, Seconds, Seconds(600), CheckDuration,                                        \
         "How long a call may wait before it throws `TimeoutError`.")                          \
  OPTION(torch, std::string, "off", CheckTorch,                                                \
         "With replace, PyTorch's gloo and nccl groups run on Rankwise.")                      \
  OPTION(transport, std::string, "auto", CheckTransport,                                       \
         "mpi, sockets or auto, which takes MPI under a launcher that it knows.")              \
  OPTION(variable_memory_max_size, std::string, "unlimited", CheckMemorySize,                  \
         "A cap on the memory of all tensors on the target, such as 3GB or 512MB.")            \
  OPTION(warn_after, Seconds, Seconds(60), CheckDuration,                                      \
         "How long a call may wait before a report is printed.")
