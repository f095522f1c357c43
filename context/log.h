#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>

#include "rankwise/context/error.h"

namespace rankwise::internal {

// Every message of the library starts with this.
inline constexpr std::string_view kMessagePrefix = "rankwise: ";

template <class... Args>
std::string Message(fmt::format_string<Args...> format, Args&&... args) {
  return std::string(kMessagePrefix) + fmt::format(format, std::forward<Args>(args)...);
}

// For quoting one message within another.
constexpr std::string_view WithoutPrefix(std::string_view message) {
  return message.substr(message.starts_with(kMessagePrefix) ? kMessagePrefix.size() : 0);
}

template <class ErrorType, class... Args>
[[noreturn, gnu::cold]] void Throw(fmt::format_string<Args...> format, Args&&... args) {
  throw ErrorType(Message(format, std::forward<Args>(args)...));
}

// Prints to standard error in one write, so that ranks' reports do not interleave.
void Log(std::string_view message);

}  // namespace rankwise::internal
