#include "tensor.h"

#include "arguments.h"
#include "gil.h"
#include "rankwise/bindings.h"
#include "rankwise/context/context.h"

namespace rankwise::python {
namespace {

nb::handle tensor_type;

// Keeps a tensor for another library, and its memory until that library's stream is done with it.
struct Loan {
  ~Loan() {
    if (!borrower) return;
    try {
      bindings::EndLoan(held.tensor, borrower->stream);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): CUDA has failed or is unloading.
    }
  }

  HeldTensor held;
  std::optional<HeldStream> borrower;
};

nb::dlpack::device DeviceOf(const Tensor& tensor) {
  if (tensor.location() == Location::kCpu) return {dlpack::kCpu, 0};
  return {dlpack::kCuda, static_cast<int32_t>(GetContext().device_id)};
}

template <class Framework>
nb::object Lend(const HeldTensor& held, const std::optional<HeldStream>& borrower = std::nullopt) {
  const Tensor& tensor = held.tensor;
  bindings::RequireAccess(tensor);
  const nb::capsule owner(new Loan{held, borrower},
                          [](void* loan) noexcept { delete static_cast<Loan*>(loan); });
  const std::vector<size_t> dims(tensor.shape().dims().begin(), tensor.shape().dims().end());
  const auto [device_type, device] = DeviceOf(tensor);
  return nb::cast(nb::ndarray<Framework>(tensor.data(), dims.size(), dims.data(), owner, nullptr,
                                         dlpack::TypeOf(tensor.dtype()), device_type, device),
                  nb::rv_policy::reference);
}

HeldTensor CopyOf(const HeldTensor& held, Location location) {
  const TensorOptions options = {.location = location, .stream = held.home.stream};
  return {held.home, WithoutGil([&] {
            if (held.tensor.location() == Location::kGpu) {
              bindings::BeginLoan(held.tensor, options.stream);
            }
            return Tensor::From(held.tensor, options);
          })};
}

nb::object ToNumpy(const HeldTensor& held) {
  if (held.tensor.dtype() == DType::kBFloat16) {
    Throw<TypeError>("NumPy has no bfloat16; use DLPack, as in torch.from_dlpack(tensor)");
  }
  const bool on_cpu = held.tensor.location() == Location::kCpu;
  return Lend<nb::numpy>(on_cpu ? held : CopyOf(held, Location::kCpu));
}

nb::object ToArray(const HeldTensor& held, nb::handle dtype, nb::handle copy) {
  if (held.tensor.location() == Location::kGpu && copy.is(Py_False)) {
    Throw<ValueError>("NumPy cannot reach a tensor on the GPU without a copy");
  }
  const nb::object array = ToNumpy(held);
  const nb::module_ numpy = nb::module_::import_("numpy");
  return copy.is_none() ? numpy.attr("asarray")(array, dtype)
                        : numpy.attr("array")(array, dtype, "copy"_a = copy);
}

// Makes the tensor ready for the consumer's stream, which DLPack gives as a number.
std::optional<HeldStream> HandOver(const Tensor& tensor, nb::handle stream) {
  if (tensor.location() == Location::kCpu || stream.equal(nb::int_(dlpack::kNoStream))) return {};
  HeldStream borrower = ToStream(stream);
  // PyTorch's streams last for ever, but CuPy's end with their objects.
  if (const auto cupys = CupysStream(); cupys && cupys->stream == borrower.stream)
    borrower = *cupys;
  bindings::BeginLoan(tensor, borrower.stream);
  return borrower;
}

nb::tuple DeviceTuple(const HeldTensor& held) {
  const auto [device_type, device] = DeviceOf(held.tensor);
  return nb::make_tuple(device_type, device);
}

// Tells the consumer that the memory is its alone. Before DLPack 1, a capsule has no flags.
void MarkAsCopied(nb::handle capsule) {
  constexpr const char* kName = "dltensor_versioned";
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return;
  static_cast<dlpack::Versioned*>(PyCapsule_GetPointer(capsule.ptr(), kName))->flags |=
      dlpack::kCopied;
}

nb::object ToCapsule(const HeldTensor& own, nb::handle stream, nb::handle max_version,
                     nb::handle device, std::optional<bool> copy) {
  const bool moves = !device.is_none() && !device.equal(DeviceTuple(own));
  if (moves && (copy == false || !device.equal(nb::make_tuple(dlpack::kCpu, 0)))) {
    throw nb::buffer_error("rankwise: a tensor can leave its device only as a copy on the host");
  }
  const Location location = moves ? Location::kCpu : own.tensor.location();
  const bool copies = moves || copy == true;
  const HeldTensor held = copies ? CopyOf(own, location) : own;
  nb::object capsule = Lend<nb::array_api>(held, HandOver(held.tensor, stream))
                           .attr("__dlpack__")("max_version"_a = max_version);
  if (copies) MarkAsCopied(capsule);
  return capsule;
}

nb::tuple ShapeOf(const HeldTensor& held) {
  const std::span dims = held.tensor.shape().dims();
  return nb::tuple(nb::cast(std::vector(dims.begin(), dims.end())));
}

}  // namespace

const HeldTensor* AsTensor(nb::handle object) {
  return object.type().is(tensor_type) && nb::inst_ready(object) ? nb::inst_ptr<HeldTensor>(object)
                                                                 : nullptr;
}

void BindTensor(nb::module_& module) {
  using Self = const HeldTensor&;
  tensor_type =
      nb::class_<HeldTensor>(module, "Tensor", nb::is_final())
          .def_prop_ro("shape", ShapeOf)
          .def_prop_ro("dtype", [](Self self) { return Name(self.tensor.dtype()); })
          .def_prop_ro("location", [](Self self) { return NameOf(self.tensor.location()); })
          .def_prop_ro("size", [](Self self) { return self.tensor.size(); })
          .def_prop_ro("nbytes", [](Self self) { return self.tensor.bytes(); })
          .def("numpy", ToNumpy)
          .def("__array__", ToArray, "dtype"_a = nb::none(), "copy"_a = nb::none())
          .def("__dlpack__", ToCapsule, nb::kw_only(), "stream"_a = nb::none(),
               "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
          .def("__dlpack_device__", DeviceTuple)
          .def("__repr__", [](Self self) {
            return fmt::format("<rankwise.Tensor {}{} on the {}>", Name(self.tensor.dtype()),
                               self.tensor.shape().ToString(), Name(self.tensor.location()));
          });

  module.def(
      "synchronize",
      [](nb::handle stream) {
        const Stream handle = ToStream(stream).stream;
        WithoutGil([&] { Synchronize(handle); });
      },
      "stream"_a = nb::none());
}

}  // namespace rankwise::python
