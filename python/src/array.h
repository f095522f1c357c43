#pragma once

#include <memory>
#include <string_view>

#include "bindings.h"
#include "producer.h"
#include "rankwise/runtime/tensor_view.h"

namespace rankwise::python {

// How errors speak of an argument: "the output of all_reduce".
struct Role {
  std::string_view argument;
  std::string_view function;
};

// Where an array on the GPU has its work done.
struct StreamSource {
  HeldStream Current() const;

  const Producer* producer = nullptr;
  int device = 0;
  HeldStream fallback;  // For a producer that has no current stream.
};

// A Python array's memory, which stays in place while this lives. Only view() works without the
// GIL.
class Array {
 public:
  Array() = default;  // For an argument that was left out.
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  ~Array();

  // Throws unless the memory holds just the array's values, in row-major order. A library whose
  // current stream is unknown is asked to make them ready for `stream`.
  void Borrow(nb::handle object, Role role, const HeldStream& stream);
  void RequireWritable() const;
  void RequireShape() const;  // An array with more dimensions than a Shape is otherwise flattened.

  const TensorView& view() const { return view_; }
  bool on_gpu() const { return view_.location() == Location::kGpu; }
  const StreamSource& source() const { return source_; }

 private:
  bool BorrowNumpy();  // These two return false where the next way should be tried.
  bool BorrowBuffer();
  void BorrowCapsule(const Producer& producer);
  void CheckTorchTensor() const;
  void Adopt(dlpack::Versioned* tensor);
  void Describe(const dlpack::Description& description);
  template <class Extent>
  void SetView(void* data, DType dtype, Location location, std::span<const Extent> dims,
               const Extent* strides, int64_t unit);
  template <class ErrorType, class... Args>
  [[noreturn]] void Refuse(fmt::format_string<Args...> format, Args&&... args) const;

  nb::object object_;
  nb::object storage_;  // Of a PyTorch tensor, which lets go of it when its `data` is replaced.
  Role role_;
  TensorView view_;
  StreamSource source_;
  const char* why_read_only_ = nullptr;
  bool flattened_ = false;
  // At most one of these is in use.
  Py_buffer buffer_ = {};
  dlpack::Versioned* versioned_ = nullptr;
  dlpack::Unversioned* unversioned_ = nullptr;
};

}  // namespace rankwise::python
