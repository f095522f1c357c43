#pragma once

// Every option of the context, in alphabetical order: OPTION(name, type, default, check, meaning).
// Typed access, access by name, the RANKWISE_<NAME> variables and the table in docs/context.md all
// come from here. The checks are in option_checks.h.
#define RANKWISE_OPTION_TABLE(OPTION)                                                         \
  OPTION(device_id, int64_t, 0, CheckDeviceId,                                                \
         "This process's GPU, 0 to 4095. Unless you set it, `Job` does.")                     \
  OPTION(device_target, std::string, "auto", CheckTarget,                                     \
         "CPU, GPU, Ascend or auto, which takes a GPU where there is one.")                   \
  OPTION(enable_dump, bool, false, AnyValue, "Stored only.")                                  \
  OPTION(enable_profiling, bool, false, AnyValue, "Stored only.")                             \
  OPTION(mode, Mode, Mode::kPyNative, CheckMode, "Graph or PyNative. Stored only.")           \
  OPTION(print_file_path, std::string, "", CheckFilePath, "A file's path. Stored only.")      \
  OPTION(profiling_options, std::string, "", CheckJsonObject, "A JSON object. Stored only.")  \
  OPTION(save_dump_path, std::string, ".", CheckFolderPath, "A folder's path. Stored only.")  \
  OPTION(save_graphs, bool, false, AnyValue, "Stored only.")                                  \
  OPTION(save_graphs_path, std::string, ".", CheckAbsoluteFolderPath,                         \
         "A folder, which is created and stored as an absolute path.")                        \
  OPTION(seed, int64_t, -1, CheckSeed,                                                        \
         "Makes unseeded random ops repeatable. With -1 they differ in every run.")           \
  OPTION(shared_memory, bool, true, AnyValue,                                                 \
         "Whether CPU calls use shared memory inside a host. Otherwise they use MPI.")        \
  OPTION(single_card, bool, false, AnyValue, "Test mode: all ranks of a host share one GPU.") \
  OPTION(timeout, Seconds, Seconds(600), CheckDuration,                                       \
         "How long a call may wait before it throws `TimeoutError`.")                         \
  OPTION(variable_memory_max_size, std::string, "unlimited", CheckMemorySize,                 \
         "A cap on the memory of all tensors on the target, such as 3GB or 512MB.")           \
  OPTION(warn_after, Seconds, Seconds(60), CheckDuration,                                     \
         "How long a call may wait before a report is printed.")
