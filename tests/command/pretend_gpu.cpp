// Preloaded into the kiln command, this makes the simulator pass for a GPU, so that `bench` and `tune` can be
// tested whole on any machine. Small kernels really run and are checked. Each recorded launch "takes" 2
// microseconds.
#include <algorithm>
#include <cstdlib>

#include "kiln/simulator.h"

namespace kiln {
namespace {

// The C++ compiler that the command starts could not load a library that is built with sanitizers.
[[maybe_unused]] const int not_inherited = unsetenv("LD_PRELOAD");

struct Tape final : Recording {
  int launches = 0;

  double replay() override { return 2.0 * launches; }
};

/// A recording's stream is its tape.
class TapedFunction final : public Function {
 public:
  explicit TapedFunction(std::unique_ptr<Function> function) : function_(std::move(function)) {}

  int resident_clusters(const LaunchShape& shape) override { return function_->resident_clusters(shape); }
  void launch(const LaunchShape& shape, std::span<void*> parameters, std::span<const MemoryRange> memory,
              Stream stream) override {
    // The large kernels that measure the floor are only timed, and would keep the simulator for a minute.
    const auto is_large = [](const MemoryRange& range) {
      return range.writable && range.bytes >= 4096 * 4096 * 2;
    };
    if (stream) {
      ++reinterpret_cast<Tape*>(stream)->launches;
    } else if (std::ranges::none_of(memory, is_large)) {
      function_->launch(shape, parameters, memory, stream);
    }
  }

 private:
  std::unique_ptr<Function> function_;
};

class PretendGpu final : public Device {
 public:
  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  void* allocate(std::size_t bytes) override { return simulator_->allocate(bytes); }
  void release(void* memory) noexcept override { simulator_->release(memory); }
  void copy(void* to, const void* from, std::size_t bytes) override { simulator_->copy(to, from, bytes); }
  void fill(void* memory, std::uint8_t byte, std::size_t bytes, Stream stream) override {
    simulator_->fill(memory, byte, bytes, stream);
  }
  void synchronize(Stream /*stream*/) override {}
  void encode(const TensorMapFields& fields, TensorMap& map) override { simulator_->encode(fields, map); }
  std::unique_ptr<Function> load(const Binary& binary) override {
    return std::make_unique<TapedFunction>(simulator_->load(binary));
  }
  std::unique_ptr<Recording> record(const std::function<void(Stream)>& launches) override {
    auto tape = std::make_unique<Tape>();
    launches(reinterpret_cast<Stream>(tape.get()));
    return tape;
  }

 private:
  std::shared_ptr<Device> simulator_ = make_simulator();
  DeviceInfo info_{.name = "pretend GPU", .major = 9, .sms = 132, .shared_bytes_per_cta = 232448};
};

}  // namespace

const std::shared_ptr<Device>& gpu() {
  static const std::shared_ptr<Device> device = std::make_shared<PretendGpu>();
  return device;
}

}  // namespace kiln
