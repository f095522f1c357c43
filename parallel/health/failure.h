#pragma once

#include <cstdint>
#include <exception>
#include <string>

#include "rankwise/context/error.h"

namespace rankwise::internal {

// An error that has ended a group, in a form that can be kept and sent.
struct Failure {
  enum class Type : uint8_t { kMismatch, kTimeout, kPeer, kOther };

  Type type = Type::kOther;
  std::string text;
  bool printed = false;  // Some rank has seen to that.

  // As the other ranks get it.
  Failure ForPeers() const { return {type == Type::kOther ? Type::kPeer : type, text, true}; }

  [[noreturn]] void Throw() const {
    if (type == Type::kMismatch) throw MismatchError(text);
    if (type == Type::kTimeout) throw TimeoutError(text);
    if (type == Type::kPeer) throw PeerError(text);
    throw RuntimeError(text);
  }
};

}  // namespace rankwise::internal
