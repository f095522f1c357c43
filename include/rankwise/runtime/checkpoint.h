#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "rankwise/api.h"
#include "rankwise/runtime/tensor.h"

// Named tensors in one safetensors file, which carries a version of its own. Later releases read
// every earlier version.
namespace rankwise {

// Once it returns, the file is on the disk. Until then, `path` keeps what it held, whatever
// happens.
RANKWISE_API void SaveCheckpoint(const std::filesystem::path& path,
                                 const std::map<std::string, ConstTensorView>& tensors,
                                 Stream stream = {});

// Fills `tensors` from those of the same names; the file may hold more. If one is missing or
// differs in dtype or shape, it throws and changes none.
RANKWISE_API void LoadCheckpoint(const std::filesystem::path& path,
                                 const std::map<std::string, TensorView>& tensors,
                                 Stream stream = {});

}  // namespace rankwise
