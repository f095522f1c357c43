#pragma once

#include <cstdint>
#include <string>

#include "rankwise/runtime/dtype.h"
#include "rankwise/runtime/shape.h"
#include "runtime/files/file.h"

namespace rankwise::internal {

// What a .npy file says about its elements.
struct NpyHeader {
  // Reads the header as NumPy does, or throws an IOError. The file must hold all of its elements.
  static NpyHeader Read(const File& file);
  // Returns the bytes that precede little-endian elements in C order.
  static std::string Encode(DType dtype, const Shape& shape);

  DType dtype = DType::kBool;
  Shape shape;
  bool big_endian = false;
  bool fortran_order = false;
  int64_t data_offset = 0;
};

}  // namespace rankwise::internal
