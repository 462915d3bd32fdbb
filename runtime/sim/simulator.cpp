// The simulator behind the device interface: it refuses what a GPU's driver would, and runs the rest.
#include "kiln/simulator.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <charconv>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "kiln/error.h"
#include "runtime/sim/function.h"
#include "runtime/sim/machine.h"
#include "runtime/sim/tensor_map.h"

namespace kiln {
namespace sim {
namespace {

using Triple = std::array<u32, 3>;

constexpr u32 max_block_threads = 1024;
constexpr u32 max_cluster_ctas = 16;

double volume(const Triple& sizes) { return 1.0 * sizes[0] * sizes[1] * sizes[2]; }
std::string spell(const Triple& sizes) { return fmt::format("{}x{}x{}", sizes[0], sizes[1], sizes[2]); }

void override_from_environment(const char* name, u64& limit) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): Kiln never sets the environment.
  if (text == nullptr || *text == '\0') return;
  const char* end = text + std::strlen(text);
  const auto parsed = std::from_chars(text, end, limit);
  if (parsed.ec != std::errc{} || parsed.ptr != end || limit == 0) {
    throw UserError(fmt::format("{} must be a positive whole number, not `{}`", name, text));
  }
}

/// The options as a simulator runs with them.
SimulatorOptions completed(SimulatorOptions options) {
  if (options.device.sms < 1 || options.device.shared_bytes_per_cta < 0) {
    throw UserError("a simulated device needs at least one SM, and no negative amount of shared memory");
  }
  if (options.resident < 0) throw UserError("a simulator cannot have a negative number of resident clusters");
  options.device.simulated = true;
  if (!options.device.name.starts_with("simulated")) options.device.name.insert(0, "simulated ");
  override_from_environment("KILN_SIM_MAX_STEPS", options.max_steps);
  override_from_environment("KILN_SIM_MAX_THREADS", options.max_threads);
  return options;
}

class SimulatedFunction final : public Function {
 public:
  SimulatedFunction(Program program, SimulatorOptions options)
      : program_(std::move(program)), options_(std::move(options)) {}

  int resident_clusters(const LaunchShape& shape) override {
    return static_cast<int>(sim::resident_clusters(options_.device, program_, checked(shape)));
  }

  void launch(const LaunchShape& requested, std::span<void*> parameters, std::span<const MemoryRange> memory,
              Stream /*stream*/) override {
    const LaunchShape shape = checked(requested);
    check_grid(shape);
    if (parameters.size() != program_.parameters.size()) {
      refuse(fmt::format("it takes {} arguments, but was given {}", program_.parameters.size(),
                         parameters.size()));
    }
    // Launches share the kernel's global variables.
    const std::scoped_lock lock(mutex_);
    try {
      Launch(program_, options_, shape, parameters, memory).run();
    } catch (const std::bad_alloc&) {
      throw DeviceError(fmt::format("{}: the host ran out of memory for the simulation", program_.name));
    }
  }

 private:
  [[noreturn]] void refuse(std::string_view reason) const {
    throw UserError(fmt::format("cannot launch {}: {}", program_.name, reason));
  }

  /// The shape with the cluster that the kernel itself requires, if it names none.
  [[nodiscard]] LaunchShape checked(LaunchShape shape) const {
    const LaunchBounds& bounds = program_.bounds;
    const double threads = volume(shape.block);
    const u64 most =
        bounds.max_threads != 0 ? std::min<u64>(bounds.max_threads, max_block_threads) : max_block_threads;
    if (threads == 0 || threads > static_cast<double>(most)) {
      refuse(fmt::format("a block of {} is not between 1 and {} threads", spell(shape.block), most));
    }
    if (bounds.required_block[0] != 0 && bounds.required_block != shape.block) {
      refuse(
          fmt::format("it requires a block of {}, not {}", spell(bounds.required_block), spell(shape.block)));
    }
    if (bounds.required_cluster[0] != 0) {
      if (volume(shape.cluster) != 1 && shape.cluster != bounds.required_cluster) {
        refuse(fmt::format("it requires a cluster of {}, not {}", spell(bounds.required_cluster),
                           spell(shape.cluster)));
      }
      shape.cluster = bounds.required_cluster;
    }
    if (volume(shape.cluster) == 0 || volume(shape.cluster) > max_cluster_ctas) {
      refuse(fmt::format("a cluster of {} is not between 1 and {} CTAs", spell(shape.cluster),
                         max_cluster_ctas));
    }
    const u64 shared = u64{program_.dynamic_shared_begin} - shared_begin + shape.shared_bytes;
    if (shared > static_cast<u64>(options_.device.shared_bytes_per_cta)) {
      refuse(fmt::format("it needs {} bytes of shared memory, and a CTA of the {} has {}", shared,
                         options_.device.name, options_.device.shared_bytes_per_cta));
    }
    return shape;
  }

  void check_grid(const LaunchShape& shape) const {
    constexpr Triple largest{0x7FFFFFFF, 65535, 65535};
    for (int axis = 0; axis < 3; ++axis) {
      if (shape.grid[axis] == 0 || shape.grid[axis] > largest[axis]) {
        refuse(fmt::format("a grid of {} is not between 1x1x1 and {}", spell(shape.grid), spell(largest)));
      }
      if (shape.grid[axis] % shape.cluster[axis] != 0) {
        refuse(fmt::format("clusters of {} do not divide a grid of {}", spell(shape.cluster),
                           spell(shape.grid)));
      }
    }
    const double threads = volume(shape.grid) * volume(shape.block);
    if (threads > static_cast<double>(options_.max_threads)) {
      refuse(
          fmt::format("{:.0f} threads exceed the simulator's limit of {}; raise it with KILN_SIM_MAX_THREADS",
                      threads, options_.max_threads));
    }
    if (volume(shape.grid) > largest[0]) refuse("the simulator runs fewer than 2^31 CTAs in one launch");
  }

  Program program_;
  SimulatorOptions options_;
  std::mutex mutex_;
};

class Simulator final : public Device {
 public:
  explicit Simulator(SimulatorOptions options) : options_(completed(std::move(options))) {}

  Simulator(const Simulator&) = delete;
  Simulator& operator=(const Simulator&) = delete;

  ~Simulator() override {
    for (const auto& [memory, bytes] : allocations_) munmap(memory, bytes);
  }

  [[nodiscard]] const DeviceInfo& info() const override { return options_.device; }

  // A mapping costs nothing until it is touched, so a test can address gigabytes.
  void* allocate(std::size_t bytes) override {
    bytes = std::max<std::size_t>(bytes, 1);
    void* memory =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) throw DeviceError(fmt::format("the simulator cannot allocate {} bytes", bytes));
    const std::scoped_lock lock(mutex_);
    allocations_[memory] = bytes;
    return memory;
  }

  void release(void* memory) noexcept override {
    const std::scoped_lock lock(mutex_);
    if (const auto found = allocations_.extract(memory)) munmap(memory, found.mapped());
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes != 0) std::memmove(to, from, bytes);
  }

  void fill(void* memory, std::uint8_t byte, std::size_t bytes, Stream /*stream*/) override {
    if (bytes != 0) std::memset(memory, byte, bytes);
  }

  void synchronize(Stream /*stream*/) override {}

  void encode(const TensorMapFields& fields, TensorMap& map) override { encode_tensor_map(fields, map); }

  std::unique_ptr<Function> load(const Binary& binary) override {
    return std::make_unique<SimulatedFunction>(load_program(binary, options_.seed), options_);
  }

 private:
  SimulatorOptions options_;
  std::mutex mutex_;
  std::map<void*, std::size_t> allocations_;
};

}  // namespace

std::unique_ptr<Function> make_function(Program program, const SimulatorOptions& options) {
  return std::make_unique<SimulatedFunction>(std::move(program), completed(options));
}

}  // namespace sim

std::shared_ptr<Device> make_simulator(const SimulatorOptions& options) {
  return std::make_shared<sim::Simulator>(options);
}

}  // namespace kiln
