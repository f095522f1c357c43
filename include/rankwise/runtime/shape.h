#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <span>
#include <string>
#include <vector>

#include "rankwise/api.h"

namespace rankwise {

// The dimensions of a dense, row-major tensor. With none, it is a scalar's.
class RANKWISE_API Shape {
 public:
  static constexpr int kMaxRank = 8;
  static constexpr int64_t kMaxElements = int64_t{1} << 59;  // So that bytes fit in 64 bits.

  Shape() = default;
  Shape(std::span<const int64_t> dims);
  Shape(std::initializer_list<int64_t> dims) : Shape(std::span(dims.begin(), dims.size())) {}
  Shape(const std::vector<int64_t>& dims) : Shape(std::span(dims)) {}

  // One dimension, whose length is that of memory that exists.
  static Shape Flat(int64_t length) {
    Shape shape;
    shape.rank_ = 1;
    shape.dims_[0] = shape.elements_ = length;
    return shape;
  }

  int rank() const { return rank_; }
  int64_t elements() const { return elements_; }
  std::span<const int64_t> dims() const { return {dims_.data(), static_cast<size_t>(rank_)}; }
  int64_t operator[](int axis) const { return dims_[axis]; }
  bool operator==(const Shape&) const = default;

  std::string ToString() const;  // Such as "[3, 4]".

 private:
  std::array<int64_t, kMaxRank> dims_ = {};
  int64_t elements_ = 1;
  int rank_ = 0;
};

RANKWISE_API std::ostream& operator<<(std::ostream& out, const Shape& shape);

}  // namespace rankwise
