#pragma once

namespace rankwise::internal::gpu {

inline constexpr int kVectorBytes = 16;

// Moves as one access. It stays in registers only while every index is a constant.
template <class T>
struct alignas(kVectorBytes) Vector {
  static constexpr int kLanes = kVectorBytes / sizeof(T);
  T lanes[kLanes];
};

}  // namespace rankwise::internal::gpu
