#include "bindings.h"
#include "call_site.h"
#include "callbacks.h"
#include "gil.h"

namespace rankwise::python {
namespace {

// Translators are tried from the last to the first, so a base comes before its subclasses.
template <class ErrorType>
void Translate(const char* name) {
  nb::object type = nb::module_::import_("rankwise._errors").attr(name);
  const auto translate = [](const std::exception_ptr& thrown, void* python_type) {
    try {
      std::rethrow_exception(thrown);
    } catch (const ErrorType& error) {
      PyErr_Format(static_cast<PyObject*>(python_type), "%s", error.what());  // Takes bad UTF-8.
    }
  };
  nb::register_exception_translator(translate, type.release().ptr());
}

void Bind(nb::module_& module) {
  nb::set_leak_warnings(false);  // A job may outlast the interpreter, and its calls with it.
  Translate<Error>("Error");
  Translate<TypeError>("TypeError");
  Translate<ValueError>("ValueError");
  Translate<IOError>("IOError");
  Translate<RuntimeError>("RuntimeError");
  Translate<MismatchError>("MismatchError");
  Translate<TimeoutError>("TimeoutError");
  Translate<PeerError>("PeerError");
  AnswerSignalsInWaits();
  StopCallbacksAtExit(module);

  module.attr("__version__") = RANKWISE_VERSION;
  module.def("skip_frames_in", SkipFramesIn, "path"_a);
  BindContext(module);
  BindTensor(module);
  BindOps(module);
  BindWork(module);
  BindCollectives(module);
  BindJob(module);
  BindSampler(module);
}

}  // namespace
}  // namespace rankwise::python

NB_MODULE(_core, module) { rankwise::python::Bind(module); }
