#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <string>

#include "tests/support/job_main.h"

// The text of the error that `call` throws, which must be an E.
template <class E>
std::string ErrorOf(const std::function<void()>& call) {
  try {
    call();
  } catch (const E& error) {
    return error.what();
  }
  return "nothing was thrown";
}
