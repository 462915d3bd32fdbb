#include "runtime/notice.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>

namespace kiln {
namespace {

void print(const std::string& message) { std::fprintf(stderr, "kiln: %s\n", message.c_str()); }

}  // namespace

void notify_once(const std::string& message) {
  static std::mutex mutex;
  static std::set<std::string> said;
  const std::scoped_lock lock(mutex);
  if (said.insert(message).second) print(message);
}

void log_event(const std::string& message) {
  if (const std::string level = environment("KILN_LOG"); !level.empty() && level != "0") print(message);
}

void show_progress(const std::string& what, std::size_t done, std::size_t total) {
  if (!isatty(STDERR_FILENO)) return;
  done < total ? std::fprintf(stderr, "\rkiln: %s %zu/%zu\033[K", what.c_str(), done, total)
               : std::fputs("\r\033[K", stderr);
}

ProgressLine::~ProgressLine() {
  if (shown_) show_progress(what_, total_, total_);
}

void ProgressLine::advance() {
  const std::size_t done = ++done_;
  if (watch_.seconds() < 1) return;
  shown_ = true;
  show_progress(what_, done, total_);
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

}  // namespace kiln
