#include "producer.h"

#include <unordered_map>

#include "arguments.h"

namespace rankwise::python {
namespace {

Stream StreamAt(uintptr_t handle) {
  // CUDA has two handles for its default stream. NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<CUstream_st*>(handle == dlpack::kDefaultStream ? 0 : handle);
}

// An attribute of a module that is already loaded, or else None.
nb::object Loaded(const char* module, const char* attribute) {
  PyObject* const found = PyDict_GetItemString(PyImport_GetModuleDict(), module);
  return found == nullptr ? nb::none() : nb::getattr(found, attribute, nb::none());
}

bool IsInstance(nb::handle array, nb::handle type) {
  return type.is_type() && nb::isinstance(array, type);
}

const dlpack::Exchange* ExchangeOf(nb::handle type) {
  constexpr const char* kName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  const auto* table = static_cast<dlpack::Exchange*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  while (table != nullptr && table->version.major != dlpack::kMajorVersion) table = table->older;
  return table;
}

Producer Examine(nb::handle array) {
  Producer producer;
  producer.exchange = ExchangeOf(array.type());
  producer.has_buffer = PyObject_CheckBuffer(array.ptr()) != 0;
  producer.has_dlpack = nb::hasattr(array.type(), "__dlpack__");
  if (const nb::object tensor = Loaded("torch", "Tensor"); IsInstance(array, tensor)) {
    producer.library = Producer::Library::kTorch;
    producer.storage_of = tensor.attr("untyped_storage");
    producer.is_negated = tensor.attr("is_neg");
    if (nb::cast<bool>(nb::getattr(array, "_python_dispatch", nb::bool_(false))))
      producer.flaw = "may hold no values of its own; pass the tensor that it wraps";
  } else if (IsInstance(array, Loaded("cupy", "ndarray"))) {
    producer.library = Producer::Library::kCupy;
    producer.has_buffer = false;  // That would pass managed memory off as the host's.
  } else if (IsInstance(array, Loaded("numpy.ma", "MaskedArray"))) {
    producer.flaw = "has a mask, which would be ignored; pass its data, or filled()";
  } else if (array.type().is(Loaded("numpy", "ndarray")) &&
             nb::cast<std::string>(Loaded("numpy", "__version__")) < "3") {
    producer.library = Producer::Library::kNumpy;
  }
  return producer;
}

}  // namespace

HeldStream ToStream(nb::handle value) {
  if (value.is_none()) return {};
  nb::object handle = nb::borrow(value);
  if (nb::hasattr(value, "cuda_stream")) {
    handle = value.attr("cuda_stream");
  } else if (nb::hasattr(value, "ptr")) {
    handle = value.attr("ptr");
  } else if (nb::hasattr(value, "__cuda_stream__")) {
    handle = value.attr("__cuda_stream__")()[1];
  } else if (PyIndex_Check(value.ptr()) == 0) {
    Throw<TypeError>("stream must be a CUDA stream or its handle, not {}", TypeNameOf(value));
  }
  const int64_t address = ToInteger(handle, "a stream's handle");
  if (address < 0) Throw<ValueError>("no stream has the handle {}", address);
  return {StreamAt(address), nb::borrow(value)};
}

std::optional<HeldStream> CupysStream() {
  const nb::object current = Loaded("cupy.cuda", "get_current_stream");
  if (current.is_none()) return std::nullopt;
  return ToStream(current());
}

const Producer& Producer::Of(nb::handle array) {
  static auto& known = *new std::unordered_map<PyObject*, Producer>;  // Guarded by the GIL.
  const nb::handle type = array.type();
  if (const auto entry = known.find(type.ptr()); entry != known.end()) return entry->second;
  return known.emplace(type.inc_ref().ptr(), Examine(array)).first->second;
}

std::optional<HeldStream> Producer::CurrentStream(int device) const {
  if (library == Library::kCupy) return CupysStream();
  if (exchange != nullptr) {
    void* handle = nullptr;
    if (exchange->current_stream(dlpack::kCuda, device, &handle) != 0) throw nb::python_error();
    return HeldStream{StreamAt(reinterpret_cast<uintptr_t>(handle)), {}};
  }
  if (library == Library::kTorch) return ToStream(Loaded("torch.cuda", "current_stream")(device));
  return std::nullopt;
}

}  // namespace rankwise::python
