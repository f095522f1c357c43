#pragma once

#include <filesystem>
#include <optional>

#include "rankwise/api.h"
#include "rankwise/runtime/tensor.h"

namespace rankwise {

// Writes a file that numpy.load opens. If that fails, `path` keeps what it held. NumPy has no
// bfloat16, so that is widened to float32, which loses nothing.
RANKWISE_API void SaveNpy(const std::filesystem::path& path, const ConstTensorView& tensor,
                          Stream stream = {});

struct LoadNpyOptions {
  // What the file must hold. bfloat16 asks for a file of float32, whose values are rounded.
  std::optional<DType> dtype = std::nullopt;
  std::optional<Location> location = std::nullopt;  // By default the context's target.
  Stream stream = {};
};

// Reads what numpy.save writes, in either byte order and in C or Fortran order.
RANKWISE_API Tensor LoadNpy(const std::filesystem::path& path, const LoadNpyOptions& options = {});

}  // namespace rankwise
