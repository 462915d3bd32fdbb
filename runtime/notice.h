// What the library says on standard error.
#pragma once

#include <string>

namespace kiln {

/// Prints `message` unless this process has printed it before.
void notify_once(const std::string& message);

/// Prints `message` if the environment variable KILN_LOG is set.
void log_event(const std::string& message);

/// The value of an environment variable; empty if it is not set.
std::string environment(const char* name);

}  // namespace kiln
