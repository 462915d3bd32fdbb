// The arguments of `kiln sim`, from the words that spell them, and the buffers that they point to.
#pragma once

#include <deque>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kiln/device.h"
#include "runtime/npy.h"
#include "runtime/sim/program.h"

namespace kiln::cli {

/// Up to `most` positive sizes, such as `4,2` or `128x64`. `what` names them in an error.
std::vector<std::uint32_t> parse_sizes(std::string_view what, std::string_view text, std::size_t most);

class SimArguments {
 public:
  explicit SimArguments(Device& device) : device_(device) {}

  void add(std::string_view text, const sim::Program::Parameter& parameter);
  /// Fills a `__device__` or `__constant__` variable from `NAME=VALUE`.
  void set(std::string_view assignment, const sim::Program& program);

  /// Refuses before the run whatever would stop `save` after it, or make it replace one of `sources`.
  void prepare(const std::filesystem::path& folder, std::span<const std::string> sources) const;
  void save(const std::filesystem::path& folder);

  std::span<void*> pointers() { return pointers_; }
  [[nodiscard]] std::span<const MemoryRange> memory() const { return memory_; }

 private:
  using Bytes = std::vector<std::byte>;
  struct Buffer {
    std::filesystem::path path;  ///< Empty for a variable, which no argument shares.
    std::string name;
    Npy array;
    void* data;  ///< Freed with the device or the program.
  };

  /// What `text` spells for a place of that type and size, if it suits one.
  std::optional<Bytes> value(std::string_view text, sim::Type type, std::size_t bytes);
  std::optional<Bytes> fields(std::string_view list, std::size_t bytes);
  /// A file that is named twice is one buffer.
  const Buffer& buffer(const std::filesystem::path& path);
  TensorMap tensor_map(std::string_view text);

  Device& device_;
  std::deque<Buffer> buffers_;
  std::deque<Bytes> values_;
  std::vector<void*> pointers_;
  std::vector<MemoryRange> memory_;
};

}  // namespace kiln::cli
