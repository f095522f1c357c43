#include "rankwise/runtime/shape.h"

#include <fmt/format.h>

#include <algorithm>
#include <ostream>

#include "context/log.h"

namespace rankwise {

using internal::Throw;

Shape::Shape(std::span<const int64_t> dims) : rank_(static_cast<int>(dims.size())) {
  if (dims.size() > kMaxRank) {
    Throw<ValueError>("a tensor has at most {} dimensions, not {}", kMaxRank, dims.size());
  }
  std::ranges::copy(dims, dims_.begin());
  // Zeros are left out of the limit, so that the product of any dimensions is safe to take.
  int64_t extent = 1;
  for (const int64_t dim : dims) {
    if (dim < 0) Throw<ValueError>("shape {} has a negative dimension", ToString());
    if (__builtin_mul_overflow(extent, std::max<int64_t>(dim, 1), &extent) ||
        extent > kMaxElements) {
      Throw<ValueError>("shape {} has more than 2^59 elements", ToString());
    }
    elements_ *= dim;
  }
}

std::string Shape::ToString() const { return fmt::format("[{}]", fmt::join(dims(), ", ")); }

std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << shape.ToString(); }

}  // namespace rankwise
