#pragma once

#include <cstdint>

#include "bindings.h"
#include "rankwise/runtime/dtype.h"

// The parts of DLPack 1's binary interface that nanobind does not declare.
namespace rankwise::python::dlpack {

using Description = nb::dlpack::dltensor;

inline constexpr uint32_t kMajorVersion = 1;
inline constexpr int32_t kCpu = 1, kCuda = 2, kPinned = 3, kManaged = 13;  // Device types.
inline constexpr uint64_t kReadOnly = 1, kCopied = 2;                      // Flags.
inline constexpr intptr_t kNoStream = -1, kDefaultStream = 1;

struct Version {
  uint32_t major;
  uint32_t minor;
};

// In a capsule named "dltensor".
struct Unversioned {
  Description description;
  void* context;
  void (*release)(Unversioned*);
};

// In a capsule named "dltensor_versioned".
struct Versioned {
  Version version;
  void* context;
  void (*release)(Versioned*);
  uint64_t flags;
  Description description;
};

// A type's __dlpack_c_exchange_api__. A function that fails sets Python's error and returns -1.
struct Exchange {
  Version version;
  const Exchange* older;
  void* allocate;
  int (*borrow)(void* object, Versioned** tensor);
  void* adopt;
  void* describe;
  int (*current_stream)(int32_t device_type, int32_t device, void** stream);
};

constexpr nb::dlpack::dtype TypeOf(DType dtype) {
  using enum nb::dlpack::dtype_code;
  const auto code = dtype == DType::kBool       ? Bool
                    : dtype == DType::kBFloat16 ? Bfloat
                    : IsFloating(dtype)         ? Float
                    : dtype >= DType::kUInt8    ? UInt
                                                : Int;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * SizeOf(dtype)), 1};
}

}  // namespace rankwise::python::dlpack
