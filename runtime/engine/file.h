// An engine's file. docs/engines.md describes the format.
#pragma once

#include <filesystem>
#include <fstream>

#include "runtime/engine/engine.h"

namespace kiln::engine {

/// `weight` gives the bytes of each in turn, which need last only until its next call. Throws `UserError`.
void write_engine(const std::filesystem::path& path, const Blueprint& blueprint,
                  const std::function<std::string_view(std::size_t)>& weight);

class EngineFile {
 public:
  /// Reads all but the weights. Throws `UserError` if the file is no engine, or is truncated or damaged.
  explicit EngineFile(std::filesystem::path path);

  [[nodiscard]] const Blueprint& blueprint() const { return blueprint_; }

  /// The weights pass through a small buffer. Throws `UserError` and `DeviceError`.
  std::unique_ptr<Engine> load(const std::shared_ptr<Device>& device);

 private:
  [[noreturn]] void refuse(const std::string& fault) const;
  void read(void* to, std::size_t bytes);

  std::filesystem::path path_;
  std::ifstream file_;
  Blueprint blueprint_;
  std::streampos weights_;
};

}  // namespace kiln::engine
