#pragma once

#include <stdexcept>

#include "rankwise/api.h"

namespace rankwise {

// The base of everything that Rankwise throws.
class RANKWISE_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// An argument or option has the wrong type or dtype.
class RANKWISE_API TypeError : public Error {
 public:
  using Error::Error;
};

// An argument or option has the right type and a value that is not allowed.
class RANKWISE_API ValueError : public Error {
 public:
  using Error::Error;
};

// A file or folder cannot be used.
class RANKWISE_API IOError : public Error {
 public:
  using Error::Error;
};

// A call cannot be carried out.
class RANKWISE_API RuntimeError : public Error {
 public:
  using Error::Error;
};

// Ranks disagree on a call.
class RANKWISE_API MismatchError : public RuntimeError {
 public:
  using RuntimeError::RuntimeError;
};

// A call has waited longer than its group's timeout.
class RANKWISE_API TimeoutError : public RuntimeError {
 public:
  using RuntimeError::RuntimeError;
};

// A rank that a call needs has left, failed or died.
class RANKWISE_API PeerError : public RuntimeError {
 public:
  using RuntimeError::RuntimeError;
};

}  // namespace rankwise
