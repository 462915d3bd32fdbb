#include "runtime/notice.h"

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

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

}  // namespace kiln
