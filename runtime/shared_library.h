#pragma once

#include <filesystem>
#include <string>

namespace kiln {

/// One of NVIDIA's libraries, loaded at run time so that Kiln starts on a machine without it. It is never
/// unloaded.
class SharedLibrary {
 public:
  /// Tries each of `candidates`, a path or a soname. Throws `DeviceError` with `advice` if none loads.
  SharedLibrary(std::string title, std::initializer_list<std::string> candidates, const std::string& advice);

  /// Throws `DeviceError` if the library lacks the function.
  template <class Function>
  void bind(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(find(name));
  }

  [[nodiscard]] std::filesystem::path path() const;

 private:
  void* find(const char* name) const;

  std::string title_;
  void* handle_ = nullptr;
};

/// The file that holds this code: libkiln, or a program that links the runtime statically.
const std::filesystem::path& own_path();

}  // namespace kiln
