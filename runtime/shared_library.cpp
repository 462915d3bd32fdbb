#include "runtime/shared_library.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>

#include "kiln/error.h"

namespace kiln {
namespace {

// The loader may know the library by a relative path, so it is resolved before the program can change
// folders.
[[maybe_unused]] const bool resolved = !own_path().empty();

}  // namespace

const std::filesystem::path& own_path() {
  static const auto* const path = [] {
    Dl_info info{};
    std::error_code unknown;
    const bool known = dladdr(&resolved, &info) != 0 && info.dli_fname;
    return new std::filesystem::path(known ? std::filesystem::canonical(info.dli_fname, unknown) : "");
  }();
  return *path;
}

SharedLibrary::SharedLibrary(std::string title, std::initializer_list<std::string> candidates,
                             const std::string& advice)
    : title_(std::move(title)) {
  std::string reason;
  for (const std::string& candidate : candidates) {
    handle_ = dlopen(candidate.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (handle_) return;
    if (const char* error = dlerror()) reason = error;
  }
  throw DeviceError(fmt::format("{} could not be loaded ({}): {}", title_, reason, advice));
}

std::filesystem::path SharedLibrary::path() const {
  link_map* map = nullptr;
  return dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_name : "";
}

void* SharedLibrary::find(const char* name) const {
  void* symbol = dlsym(handle_, name);
  if (!symbol) throw DeviceError(fmt::format("{} is too old for Kiln: it lacks {}", title_, name));
  return symbol;
}

}  // namespace kiln
