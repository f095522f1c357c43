#include "arguments.h"

#include <fmt/format.h>

#include "context/option_text.h"

namespace rankwise::python {
namespace {

// The enumerator whose Name() is `text`, in any case.
template <class ErrorType, class Enum>
Enum Named(std::string_view what, std::string_view text, Enum last) {
  const int count = static_cast<int>(last) + 1;
  for (int i = 0; i < count; ++i) {
    if (Name(static_cast<Enum>(i)) == text) return static_cast<Enum>(i);
  }
  std::vector<std::string> names;
  for (int i = 0; i < count; ++i) {
    names.push_back(internal::Folded(Name(static_cast<Enum>(i))));
    if (names.back() == internal::Folded(text)) return static_cast<Enum>(i);
  }
  Throw<ErrorType>("{} must be one of {}, not \"{}\"", what, fmt::join(names, ", "), text);
}

nb::int_ Indexed(nb::handle value, std::string_view name) {
  PyObject* const index = PyBool_Check(value.ptr()) ? nullptr : PyNumber_Index(value.ptr());
  if (index != nullptr) return nb::steal<nb::int_>(index);
  PyErr_Clear();
  Throw<TypeError>("{} must be an integer, not {}", name, TypeNameOf(value));
}

}  // namespace

std::string TypeNameOf(nb::handle value) { return nb::inst_name(value).c_str(); }

int64_t ToInteger(nb::handle value, std::string_view name) {
  int64_t number = 0;
  if (nb::try_cast(Indexed(value, name), number)) return number;
  Throw<ValueError>("{} does not fit in 64 bits", name);
}

std::optional<uint64_t> ToSeed(nb::handle value) {
  if (value.is_none()) return std::nullopt;
  uint64_t seed = 0;
  if (nb::try_cast(Indexed(value, "seed"), seed)) return seed;
  Throw<ValueError>("seed must be from 0 to 2^64 - 1, not {}", nb::str(value).c_str());
}

std::optional<Seconds> AsSeconds(nb::handle value) {
  if (nb::isinstance(value, nb::module_::import_("datetime").attr("timedelta"))) {
    return Seconds(nb::cast<double>(value.attr("total_seconds")()));
  }
  if (!nb::isinstance(value, nb::module_::import_("numbers").attr("Real")) ||
      PyBool_Check(value.ptr())) {
    return std::nullopt;
  }
  return Seconds(nb::cast<double>(nb::float_(value)));
}

Seconds ToTimeout(nb::handle value) {
  if (const std::optional<Seconds> seconds = AsSeconds(value)) return *seconds;
  Throw<TypeError>("timeout must be a number of seconds or a timedelta, not {}", TypeNameOf(value));
}

std::string ToPath(nb::handle value) {
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(value.ptr(), static_cast<void*>(&encoded)) == 0)
    throw nb::python_error();
  return nb::steal<nb::bytes>(encoded).c_str();
}

std::vector<int64_t> ToIntegers(nb::handle one_or_many, std::string_view name) {
  const nb::object items = nb::steal(PyObject_GetIter(one_or_many.ptr()));
  if (!items.is_valid()) {
    PyErr_Clear();
    return {ToInteger(one_or_many, name)};
  }
  std::vector<int64_t> numbers;
  for (const nb::handle item : items) numbers.push_back(ToInteger(item, name));
  return numbers;
}

Shape ToShape(nb::handle value) { return ToIntegers(value, "a dimension"); }

DType ToDType(nb::handle value) {
  constexpr std::string_view kTorch = "torch.";
  std::string name = nb::str(value).c_str();
  if (name.starts_with(kTorch)) {
    name.erase(0, kTorch.size());
  } else if (!nb::isinstance<nb::str>(value) && !value.is_none()) {
    try {
      name = nb::str(nb::module_::import_("numpy").attr("dtype")(value)).c_str();
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_TypeError)) throw;
    }
  }
  return Named<TypeError>("dtype", name, DType::kFloat64);
}

ReduceOp ToReduceOp(std::string_view name) {
  return Named<ValueError>("op", name, ReduceOp::kBitwiseXor);
}

std::optional<Location> ToLocation(std::optional<std::string_view> name) {
  if (!name) return std::nullopt;
  return Named<ValueError>("location", *name, Location::kGpu);
}

const char* NameOf(Location location) { return location == Location::kCpu ? "cpu" : "gpu"; }

}  // namespace rankwise::python
