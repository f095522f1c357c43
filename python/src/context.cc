#include "rankwise/context/context.h"

#include "arguments.h"

namespace rankwise::python {
namespace {

OptionValue ToOption(const std::string& name, nb::handle value) {
  if (PyBool_Check(value.ptr())) return value.is(Py_True);
  const std::string_view type = Py_TYPE(value.ptr())->tp_name;
  if (type == "numpy.bool" || type == "numpy.bool_") return static_cast<bool>(nb::bool_(value));
  if (PyIndex_Check(value.ptr()) != 0) return ToInteger(value, name);
  if (nb::isinstance<nb::str>(value) || nb::hasattr(value, "__fspath__")) return ToPath(value);
  if (const std::optional<Seconds> seconds = AsSeconds(value)) return *seconds;
  GetContext(name);  // An unknown name is the better complaint.
  Throw<TypeError>("{} cannot be a {}", name, TypeNameOf(value));
}

struct FromOption {
  nb::object operator()(bool value) const { return nb::bool_(value); }
  nb::object operator()(int64_t value) const { return nb::int_(value); }
  nb::object operator()(Seconds value) const { return nb::float_(value.count()); }
  nb::object operator()(Mode value) const { return nb::int_(static_cast<int>(value)); }
  nb::object operator()(const std::string& value) const {
    return nb::steal(PyUnicode_DecodeFSDefaultAndSize(value.data(), std::ssize(value)));
  }
};

}  // namespace

void BindContext(nb::module_& module) {
  module.attr("GRAPH_MODE") = static_cast<int>(Mode::kGraph);
  module.attr("PYNATIVE_MODE") = static_cast<int>(Mode::kPyNative);
  module.attr("DEFAULT_TIMEOUT") = Context().timeout.count();
  module.def(
      "set_context",
      [](const nb::kwargs& given) {
        NamedOptions options;
        for (const auto [key, value] : given) {
          const auto name = nb::cast<std::string>(key);
          options.emplace_back(name, ToOption(name, value));
        }
        SetContextByName(options);
      },
      "options"_a);
  module.def(
      "get_context",
      [](std::string_view name) { return std::visit(FromOption(), GetContext(name).variant()); },
      "name"_a);
  module.def("reset_context", ResetContext);
}

}  // namespace rankwise::python
