#pragma once

#include <stdexcept>

namespace rankwise {

// The base of everything that Rankwise throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// An argument or option has the wrong type or dtype.
class TypeError : public Error {
 public:
  using Error::Error;
};

// An argument or option has the right type and a value that is not allowed.
class ValueError : public Error {
 public:
  using Error::Error;
};

// A file or folder cannot be used.
class IOError : public Error {
 public:
  using Error::Error;
};

// A call cannot be carried out.
class RuntimeError : public Error {
 public:
  using Error::Error;
};

// Ranks disagree on a call.
class MismatchError : public RuntimeError {
 public:
  using RuntimeError::RuntimeError;
};

// A call has waited longer than its group's timeout.
class TimeoutError : public RuntimeError {
 public:
  using RuntimeError::RuntimeError;
};

// A rank that a call needs has left, failed or died.
class PeerError : public RuntimeError {
 public:
  using RuntimeError::RuntimeError;
};

}  // namespace rankwise
