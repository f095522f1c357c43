#pragma once

#include <optional>

#include "bindings.h"
#include "dlpack.h"
#include "rankwise/runtime/stream.h"

namespace rankwise::python {

// A stream, and the object whose end would destroy it, if there is one.
struct HeldStream {
  Stream stream;
  nb::object owner;
};

// Takes a handle, or a stream of PyTorch, CuPy or cuda.core. None is CUDA's default stream.
HeldStream ToStream(nb::handle value);

// What all arrays of one Python type have in common. It lasts as long as the process.
struct Producer {
  enum class Library : uint8_t { kOther, kCupy, kNumpy, kTorch };

  static const Producer& Of(nb::handle array);

  // The stream on which the library would now put work, if that can be known.
  std::optional<HeldStream> CurrentStream(int device) const;

  Library library = Library::kOther;
  const dlpack::Exchange* exchange = nullptr;
  bool has_buffer = false;
  bool has_dlpack = false;
  const char* flaw = nullptr;  // Why the memory of such an array is not its values.
  nb::object storage_of;       // PyTorch's Tensor.untyped_storage.
  nb::object is_negated;       // PyTorch's Tensor.is_neg.
};

// CuPy's current stream, if CuPy is loaded.
std::optional<HeldStream> CupysStream();

}  // namespace rankwise::python
