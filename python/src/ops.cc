#include <list>

#include "arguments.h"
#include "gil.h"
#include "rankwise/ops/randperm.h"
#include "rankwise/ops/range.h"
#include "rankwise/ops/reverse_v2.h"
#include "streams.h"
#include "tensor.h"

namespace rankwise::python {
namespace {

using MaybeName = std::optional<std::string_view>;

// The inputs of one op.
class Operands {
 public:
  Operands(std::string_view op, nb::handle stream) : op_(op), streams_(stream) {}

  const TensorView& ArrayOf(std::string_view name, nb::handle value) {
    Array& array = arrays_.emplace_back();
    array.Borrow(value, {name, op_}, streams_.chosen());
    array.RequireShape();
    streams_.Add(array);
    return array.view();
  }

  // Python's numbers count as int64 and float64.
  Scalar ScalarOf(std::string_view name, nb::handle value) {
    if (PyFloat_CheckExact(value.ptr())) return PyFloat_AsDouble(value.ptr());
    if (!PyLong_Check(value.ptr())) {
      const Producer& producer = Producer::Of(value);
      if (producer.has_buffer || producer.has_dlpack) return ArrayOf(name, value);
      Throw<TypeError>("the {} of {} must be a number or an array of one element, not {}", name,
                       op_, TypeNameOf(value));
    }
    uint64_t large = 0;
    if (nb::try_cast(value, large) && large > INT64_MAX) return large;
    return ToInteger(value, name);
  }

  // `op` takes the stream.
  template <class Op>
  HeldTensor Compute(const Op& op) const {
    return {streams_.chosen(), WithoutGil([&] {
              streams_.Enter();
              Tensor result = op(streams_.chosen().stream);
              streams_.Leave();
              return result;
            })};
  }

 private:
  std::string_view op_;
  CallStreams streams_;
  std::list<Array> arrays_;
};

std::optional<int64_t> LengthOf(nb::handle value, std::string_view name) {
  return value.is_none() ? std::nullopt : std::optional(ToInteger(value, name));
}

HeldTensor RangeOp(nb::handle start, nb::handle limit, nb::handle delta, nb::handle maxlen,
                   nb::handle dtype, MaybeName location, nb::handle stream) {
  Operands operands("range", stream);
  const Scalar inputs[] = {operands.ScalarOf("start", start), operands.ScalarOf("limit", limit),
                           operands.ScalarOf("delta", delta)};
  RangeOptions options = {.location = ToLocation(location), .maxlen = LengthOf(maxlen, "maxlen")};
  if (!dtype.is_none()) options.dtype = ToDType(dtype);
  return operands.Compute([&](Stream chosen) {
    options.stream = chosen;
    return Range(inputs[0], inputs[1], inputs[2], options);
  });
}

HeldTensor RandpermOp(nb::handle n, nb::handle max_length, nb::handle pad, nb::handle dtype,
                      nb::handle seed, MaybeName location, nb::handle stream) {
  Operands operands("randperm", stream);
  const Scalar size = operands.ScalarOf("n", n);
  RandpermOptions options = {.dtype = ToDType(dtype),
                             .location = ToLocation(location),
                             .max_length = LengthOf(max_length, "max_length"),
                             .pad = operands.ScalarOf("pad", pad),
                             .seed = ToSeed(seed)};
  return operands.Compute([&](Stream chosen) {
    options.stream = chosen;
    return Randperm(size, options);
  });
}

HeldTensor ReverseOp(nb::handle x, nb::handle axis, MaybeName location, nb::handle stream) {
  Operands operands("reverse_v2", stream);
  const TensorView& input = operands.ArrayOf("input", x);
  const std::vector<int64_t> axes = ToIntegers(axis, "an axis");
  const std::optional<Location> where = ToLocation(location);
  return operands.Compute(
      [&](Stream chosen) { return ReverseV2(input, axes, {.location = where, .stream = chosen}); });
}

}  // namespace

void BindOps(nb::module_& module) {
  const auto location = "location"_a = nb::none();
  const auto stream = "stream"_a = nb::none();
  const nb::kw_only named;
  module.def("range", RangeOp, "start"_a, "limit"_a, "delta"_a, named, "maxlen"_a = nb::none(),
             "dtype"_a = nb::none(), location, stream);
  module.def("randperm", RandpermOp, "n"_a, named, "max_length"_a = nb::none(), "pad"_a = -1,
             "dtype"_a = "int32", "seed"_a = nb::none(), location, stream);
  module.def("reverse_v2", ReverseOp, "x"_a, "axis"_a, named, location, stream);
}

}  // namespace rankwise::python
