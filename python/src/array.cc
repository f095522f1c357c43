#include "array.h"

#include <algorithm>
#include <array>
#include <bit>

#include "arguments.h"
#include "numpy_layout.h"
#include "tensor.h"

namespace rankwise::python {
namespace {

constexpr const char* kReadOnly = "is read-only";

std::optional<DType> DTypeOf(nb::dlpack::dtype type) {
  for (int i = static_cast<int>(DType::kFloat64); i >= 0; --i) {
    if (dlpack::TypeOf(static_cast<DType>(i)) == type) return static_cast<DType>(i);
  }
  return std::nullopt;
}

// `letter` is one of the struct module's.
std::optional<DType> DTypeOf(std::string_view letter, int64_t bytes) {
  using enum nb::dlpack::dtype_code;
  if (letter.size() != 1 || bytes > 8) return std::nullopt;
  const auto is_one_of = [&](std::string_view all) { return all.find(letter[0]) != all.npos; };
  const auto as = [&](nb::dlpack::dtype_code code) {
    return DTypeOf({static_cast<uint8_t>(code), static_cast<uint8_t>(8 * bytes), 1});
  };
  if (is_one_of("fde")) return as(Float);
  if (is_one_of("lqihbn")) return as(Int);
  if (is_one_of("BLQIHNc")) return as(UInt);
  return letter == "?" ? as(Bool) : std::nullopt;
}

// The first line of an array's reason for not sharing. What is no such reason is thrown again.
std::string Complaint(const nb::python_error& error) {
  if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw error;
  const std::string text = nb::str(error.value()).c_str();
  return text.substr(0, text.find('\n'));
}

}  // namespace

HeldStream StreamSource::Current() const {
  return producer == nullptr ? fallback : producer->CurrentStream(device).value_or(fallback);
}

Array::~Array() {
  if (buffer_.obj != nullptr) PyBuffer_Release(&buffer_);
  if (versioned_ != nullptr && versioned_->release != nullptr) versioned_->release(versioned_);
  if (unversioned_ != nullptr && unversioned_->release != nullptr)
    unversioned_->release(unversioned_);
}

template <class ErrorType, class... Args>
void Array::Refuse(fmt::format_string<Args...> format, Args&&... args) const {
  Throw<ErrorType>("the {} of {}, a {}, {}", role_.argument, role_.function, TypeNameOf(object_),
                   fmt::format(format, std::forward<Args>(args)...));
}

void Array::Borrow(nb::handle object, Role role, const HeldStream& stream) {
  object_ = nb::borrow(object);
  role_ = role;
  if (const HeldTensor* own = AsTensor(object)) {
    view_ = own->tensor;
    source_.fallback = own->home;
    return;
  }
  const Producer& producer = Producer::Of(object);
  if (producer.flaw != nullptr) Refuse<TypeError>("{}", producer.flaw);
  source_ = {.producer = &producer, .fallback = stream};
  if (producer.library == Producer::Library::kNumpy && BorrowNumpy()) return;
  try {
    if (producer.exchange != nullptr) {
      dlpack::Versioned* tensor = nullptr;
      if (producer.exchange->borrow(object.ptr(), &tensor) != 0) throw nb::python_error();
      Adopt(tensor);
    } else if (!producer.has_buffer || !BorrowBuffer()) {
      BorrowCapsule(producer);
    }
    if (producer.storage_of.is_valid()) storage_ = producer.storage_of(object);
  } catch (const nb::python_error& error) {
    Refuse<TypeError>("does not share its memory: {}", Complaint(error));
  }
  if (producer.library == Producer::Library::kTorch) CheckTorchTensor();
}

// PyTorch exports both of these without a word.
void Array::CheckTorchTensor() const {
  if (source_.producer->is_negated(object_).is(Py_True)) {
    Refuse<ValueError>("is a negated view; pass its resolve_neg()");
  }
  // Once its storage has been freed, a view's address is its offset alone. Few others are so low.
  const auto address = reinterpret_cast<intptr_t>(view_.data());
  if (address > 0 && address < intptr_t{1} << 40 &&
      address == nb::cast<int64_t>(object_.attr("storage_offset")()) * SizeOf(view_.dtype())) {
    Refuse<ValueError>("has no memory");
  }
}

bool Array::BorrowNumpy() {
  const auto& array = *reinterpret_cast<const numpy::Array*>(object_.ptr());
  const std::optional<DType> dtype = array.type->dtype();
  if (!dtype) return false;
  if ((array.flags & numpy::kWritable) == 0) why_read_only_ = kReadOnly;
  SetView<Py_ssize_t>(array.data, *dtype, Location::kCpu, {array.dims, size_t(array.rank)},
                      array.strides, SizeOf(*dtype));
  return true;
}

bool Array::BorrowBuffer() {
  if (PyObject_GetBuffer(object_.ptr(), &buffer_, PyBUF_RECORDS_RO) != 0) {
    if (!source_.producer->has_dlpack) throw nb::python_error();
    PyErr_Clear();  // It may be on the GPU, or have a dtype that only DLPack knows.
    return false;
  }
  const std::string_view format = buffer_.format == nullptr ? "B" : buffer_.format;
  const size_t start = std::min(format.find_first_not_of("@=<>!"), format.size());
  const std::optional<DType> dtype = DTypeOf(format.substr(start), buffer_.itemsize);
  if (!dtype) {
    Refuse<TypeError>("holds {}, but only bools, integers and floats of up to 64 bits will do",
                      nb::str(nb::getattr(object_, "dtype", nb::cast(format))).c_str());
  }
  static_assert(std::endian::native == std::endian::little);
  if ((format[0] == '>' || format[0] == '!') && buffer_.itemsize > 1) {
    Refuse<TypeError>("is byte-swapped; convert it to this machine's byte order");
  }
  if (buffer_.readonly != 0) why_read_only_ = kReadOnly;
  SetView<Py_ssize_t>(buffer_.buf, *dtype, Location::kCpu, {buffer_.shape, size_t(buffer_.ndim)},
                      buffer_.strides, buffer_.itemsize);
  return true;
}

void Array::BorrowCapsule(const Producer& producer) {
  if (!producer.has_dlpack) Refuse<TypeError>("is no array: it has neither DLPack nor a buffer");
  const bool is_known =
      producer.library == Producer::Library::kCupy || producer.library == Producer::Library::kTorch;
  // PyTorch's __dlpack__ refuses a tensor that requires a gradient.
  const nb::object array =
      producer.library == Producer::Library::kTorch ? object_.attr("detach")() : object_;
  const auto device = nb::cast<int32_t>(nb::int_(array.attr("__dlpack_device__")()[0]));
  nb::object stream = nb::none();
  if (device == dlpack::kCuda || device == dlpack::kManaged) {
    const auto handle = reinterpret_cast<intptr_t>(source_.fallback.stream.handle());
    stream = nb::int_(is_known ? dlpack::kNoStream : std::max(handle, dlpack::kDefaultStream));
  }
  nb::object capsule;
  try {
    capsule = array.attr("__dlpack__")("stream"_a = stream, "copy"_a = false,
                                       "max_version"_a = nb::make_tuple(dlpack::kMajorVersion, 0));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    capsule = array.attr("__dlpack__")("stream"_a = stream);  // It predates DLPack 1.
  }

  // The new name tells the capsule that releasing the tensor is now up to us.
  const auto take = [&](const char* name, const char* new_name) {
    void* const tensor = PyCapsule_GetPointer(capsule.ptr(), name);
    if (tensor == nullptr) throw nb::python_error();
    PyCapsule_SetName(capsule.ptr(), new_name);
    return tensor;
  };
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor") == 0) {
    return Adopt(
        static_cast<dlpack::Versioned*>(take("dltensor_versioned", "used_dltensor_versioned")));
  }
  unversioned_ = static_cast<dlpack::Unversioned*>(take("dltensor", "used_dltensor"));
  if (!is_known) why_read_only_ = "may be read-only, which DLPack before 1.0 cannot tell";
  Describe(unversioned_->description);
}

void Array::Adopt(dlpack::Versioned* tensor) {
  versioned_ = tensor;
  if (tensor->version.major != dlpack::kMajorVersion) {
    Refuse<TypeError>("speaks DLPack {}, not {}", tensor->version.major, dlpack::kMajorVersion);
  }
  if ((tensor->flags & dlpack::kCopied) != 0) why_read_only_ = "hands out only a copy of itself";
  if ((tensor->flags & dlpack::kReadOnly) != 0) why_read_only_ = kReadOnly;
  Describe(tensor->description);
}

void Array::Describe(const dlpack::Description& description) {
  const int32_t device = description.device.device_type;
  const bool is_gpu = device == dlpack::kCuda || device == dlpack::kManaged;
  if (!is_gpu && device != dlpack::kCpu && device != dlpack::kPinned) {
    Refuse<ValueError>("is neither in host memory nor on a CUDA device");
  }
  const std::optional<DType> dtype = DTypeOf(description.dtype);
  if (!dtype) {
    Refuse<TypeError>("holds {}, which is none of Rankwise's dtypes; pass a view of another",
                      nb::str(nb::getattr(object_, "dtype", nb::str("a type"))).c_str());
  }
  source_.device = description.device.device_id;
  auto* const data = static_cast<std::byte*>(description.data);
  SetView<int64_t>(data == nullptr ? nullptr : data + description.byte_offset, *dtype,
                   is_gpu ? Location::kGpu : Location::kCpu,
                   {description.shape, size_t(description.ndim)}, description.strides, 1);
}

// Without `strides` the array is dense. With them, neighbouring elements are `unit` apart.
template <class Extent>
void Array::SetView(void* data, DType dtype, Location location, std::span<const Extent> dims,
                    const Extent* strides, int64_t unit) {
  int64_t elements = 1;
  bool dense = true;
  for (size_t axis = dims.size(); axis-- > 0; elements *= dims[axis]) {
    dense &= strides == nullptr || dims[axis] == 1 || strides[axis] == elements * unit;
  }
  if (elements == 0) {
    data = nullptr;
  } else if (!dense) {
    Refuse<ValueError>("is not contiguous in row-major order; pass a contiguous copy");
  } else if (reinterpret_cast<uintptr_t>(data) % SizeOf(dtype) != 0) {
    Refuse<ValueError>("is not aligned to its elements' {} bytes; pass a copy", SizeOf(dtype));
  } else if (data == nullptr) {
    Refuse<ValueError>("has no memory");
  }
  flattened_ = dims.size() > Shape::kMaxRank;
  view_ = {data, dtype, dims.size() == 1 || flattened_ ? Shape::Flat(elements) : Shape(dims),
           location};
}

void Array::RequireWritable() const {
  if (why_read_only_ != nullptr && view_.size() > 0) Refuse<ValueError>("{}", why_read_only_);
}

void Array::RequireShape() const {
  if (flattened_) Refuse<ValueError>("has more than {} dimensions", Shape::kMaxRank);
}

}  // namespace rankwise::python
