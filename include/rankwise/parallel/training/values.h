#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "rankwise/api.h"
#include "rankwise/parallel/communicator.h"

// Collectives for plain values and strings. They run on the host and block, whatever the target.
namespace rankwise {

// A value that means the same in any process. So a struct must hold no pointer either.
template <class T>
concept PlainValue = std::is_trivially_copyable_v<T> && !std::is_pointer_v<T> &&
                     !std::is_array_v<T> && !std::ranges::view<T>;

template <Element T>
[[nodiscard]] T AllReduceValue(const Communicator& group, T value, ReduceOp op = ReduceOp::kSum,
                               CallSite site = CallSite::Here()) {
  group.AllReduce(std::span(&value, 1), {.op = op}, site);
  return value;
}

namespace internal {

// Numbers keep their dtype, so that ranks that pass different types are told.
template <class T>
TensorView ViewOfValues(T* values, size_t count) {
  if constexpr (Element<T>) {
    return std::span(values, count);
  } else {
    return std::as_writable_bytes(std::span(values, count));
  }
}

}  // namespace internal

// The root's value.
template <PlainValue T>
[[nodiscard]] T BroadcastValue(const Communicator& group, T value, GroupRank root,
                               CallSite site = CallSite::Here()) {
  group.Broadcast(internal::ViewOfValues(&value, 1), {.root = root}, site);
  return value;
}

// Every rank's value, in rank order.
template <PlainValue T>
[[nodiscard]] std::vector<T> AllGatherValues(const Communicator& group, T value,
                                             CallSite site = CallSite::Here()) {
  // std::vector<bool> has no bytes to gather into.
  using Stored = std::conditional_t<std::same_as<T, bool>, uint8_t, T>;
  std::vector<Stored> values(group.size(), value);
  group.AllGather(internal::ViewOfValues(values.data(), values.size()), {}, site);
  return {values.begin(), values.end()};
}

// The same for strings of any bytes, whose lengths may differ between ranks.
RANKWISE_API [[nodiscard]] std::string BroadcastString(const Communicator& group,
                                                       std::string_view text, GroupRank root,
                                                       CallSite site = CallSite::Here());
RANKWISE_API [[nodiscard]] std::vector<std::string> AllGatherStrings(
    const Communicator& group, std::string_view text, CallSite site = CallSite::Here());

}  // namespace rankwise
