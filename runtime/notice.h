// What the library says on standard error.
#pragma once

#include <atomic>
#include <string>

#include "runtime/stopwatch.h"

namespace kiln {

/// Prints `message` unless this process has printed it before.
void notify_once(const std::string& message);

/// Prints `message` if the environment variable KILN_LOG is set.
void log_event(const std::string& message);

/// Rewrites a line such as "compiling 3/20", if standard error is a terminal. With all done, it clears it.
void show_progress(const std::string& what, std::size_t done, std::size_t total);

/// Shows the progress of work that has taken over a second. Any thread may advance it.
class ProgressLine {
 public:
  ProgressLine(std::string what, std::size_t total) : what_(std::move(what)), total_(total) {}
  ~ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;

  void advance();

 private:
  std::string what_;
  std::size_t total_;
  std::atomic<std::size_t> done_ = 0;
  std::atomic<bool> shown_ = false;
  Stopwatch watch_;
};

/// The value of an environment variable; empty if it is not set.
std::string environment(const char* name);

}  // namespace kiln
