#pragma once

#include <optional>

#include "bindings.h"
#include "rankwise/runtime/dtype.h"

// How NumPy's objects begin, which is part of its binary interface and the same in versions 1
// and 2. Asking for a buffer instead has NumPy build a format string, in a quarter of a small
// call's time.
namespace rankwise::python::numpy {

inline constexpr int kWritable = 0x400;

struct Type {
  std::optional<DType> dtype() const {
    using enum DType;
    static_assert(sizeof(long) == 8);
    constexpr DType kNumbered[] = {kBool,  kInt8,   kUInt8, kInt16,  kUInt16,  kInt32,  kUInt32,
                                   kInt64, kUInt64, kInt64, kUInt64, kFloat32, kFloat64};
    constexpr int kHalf = 23;
    if (byte_order == '>') return std::nullopt;
    if (number >= 0 && number < std::ssize(kNumbered)) return kNumbered[number];
    return number == kHalf ? std::optional(kFloat16) : std::nullopt;
  }

  PyObject head;
  PyTypeObject* scalar;
  char kind, letter, byte_order, flags;
  int number;
};

struct Array {
  PyObject head;
  void* data;
  int rank;
  Py_ssize_t* dims;
  Py_ssize_t* strides;
  PyObject* base;
  const Type* type;
  int flags;
};

}  // namespace rankwise::python::numpy
