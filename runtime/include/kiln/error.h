#pragma once

#include <stdexcept>

namespace kiln {

/// Base of everything Kiln throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A kernel, schedule, argument or file was refused. Nothing ran.
class UserError : public Error {
 public:
  using Error::Error;
};

/// The driver, the device or NVRTC is missing, exhausted or failed.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// The simulator found a race, a deadlock or another fault in a running kernel.
class HazardError : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

/// A fault in Kiln itself.
class InternalError : public Error {
 public:
  using Error::Error;
};

}  // namespace kiln
