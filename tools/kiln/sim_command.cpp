// `kiln sim`: runs a .ptx or .cu file from any source in the simulator, with every check.
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <deque>
#include <filesystem>

#include "compiler/jit/nvrtc.h"
#include "kiln/error.h"
#include "kiln/simulator.h"
#include "runtime/files.h"
#include "runtime/npy.h"
#include "runtime/sim/program.h"
#include "runtime/text.h"
#include "tools/kiln/command.h"
#ifdef KILN_HAS_COMPILER
#include "kiln/target.h"
#endif

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_source_bytes = std::size_t{1} << 28;

struct SimFlags {
  std::string file, grid, block, cluster = "1", entry, save, target;
  std::uint64_t shared_bytes = 0, seed = 0, sms = 0;
  bool no_checks = false, strict = false, traffic = false;
  std::vector<std::string> arguments;
};

std::vector<std::uint32_t> parse_sizes(std::string_view what, std::string_view text, std::size_t most) {
  std::vector<std::uint32_t> sizes;
  for (const std::string_view part : split(text, ",x")) {
    const auto size = parse_integer(trimmed(part));
    if (!size || *size < 1 || *size > INT32_MAX || sizes.size() == most) {
      throw UserError(fmt::format("{} takes up to {} positive sizes, such as 4 or 4,2, not {}", what, most,
                                  in_quotes(text)));
    }
    sizes.push_back(static_cast<std::uint32_t>(*size));
  }
  return sizes;
}

std::array<std::uint32_t, 3> parse_triple(std::string_view flag, std::string_view text) {
  std::array<std::uint32_t, 3> triple{1, 1, 1};
  std::ranges::copy(parse_sizes(flag, text, triple.size()), triple.begin());
  return triple;
}

Binary read_binary(const SimFlags& flags) {
  const fs::path path = flags.file;
  if (path.extension() == ".ptx") return {.entry = flags.entry, .ptx = read_file(path, max_source_bytes)};
  if (path.extension() != ".cu")
    throw UserError(fmt::format("{} is neither a .ptx nor a .cu file", in_quotes(flags.file)));
  return nvrtc::compile({.source = read_file(path, max_source_bytes),
                         .architecture = flags.target.empty() ? "sm_90a" : flags.target,
                         .entry = flags.entry,
                         .file = path.filename().string(),
                         .options = {"-I" + fs::absolute(path).parent_path().string()}})
      .binary;
}

SimulatorOptions options_for(const SimFlags& flags, [[maybe_unused]] const std::string& ptx_target) {
  SimulatorOptions options{.seed = flags.seed, .checks = !flags.no_checks, .foreign = !flags.strict};
  if (flags.traffic) {
    options.traffic = [](const std::vector<Traffic>& all) {
      for (const Traffic& one : all) fmt::print("{}\n", one.str());
    };
  }
#ifdef KILN_HAS_COMPILER
  for (const Target target : all_targets()) {
    if (name_of(target) == ptx_target || name_of(target) == ptx_target + "a")
      options.device = typical_device(target);
  }
  if (!flags.target.empty() && flags.target != ptx_target)
    options.device = typical_device(parse_target(flags.target));
#endif
  if (flags.sms != 0) options.device.sms = static_cast<int>(std::min<std::uint64_t>(flags.sms, 1 << 16));
  return options;
}

/// The bits of a number for a parameter of this type, if it is one that fits.
std::optional<std::uint64_t> number_bits(std::string_view text, sim::Type type) {
  const bool negative = text.starts_with('-');
  std::string_view digits = text.substr(negative ? 1 : 0);
  const bool hexadecimal = digits.starts_with("0x");
  digits.remove_prefix(hexadecimal ? 2 : 0);
  std::uint64_t magnitude = 0;
  const auto parsed =
      std::from_chars(digits.data(), digits.data() + digits.size(), magnitude, hexadecimal ? 16 : 10);
  if (!type.is_float() && parsed.ptr == digits.data() + digits.size()) {
    const std::uint64_t largest = negative ? sim::low_bits(type.bits - 1) + 1 : sim::low_bits(type.bits);
    if (parsed.ec != std::errc{} || magnitude > largest) return std::nullopt;
    return negative ? 0 - magnitude : magnitude;
  }
  // Newer compilers declare a float parameter as untyped bits, so there the spelling decides.
  const auto real = parse_real(text);
  if (!real || (!type.is_float() && (type.kind != sim::Type::untyped || type.bits < 32))) return std::nullopt;
  const sim::FloatFormat untyped = type.bits == 64 ? sim::formats::f64 : sim::formats::f32;
  return sim::encode(*real, type.is_float() ? type.format : untyped);
}

/// The kernel's arguments, and the buffers that they point to.
class Bindings {
 public:
  explicit Bindings(Device& device) : device_(device) {}

  void add(const std::string& text, const sim::Program::Parameter& parameter) {
    TensorMap& value = values_.emplace_back();
    pointers.push_back(&value);
    const bool is_map = text.starts_with("map:");
    if (is_map && parameter.bytes == sizeof(TensorMap)) return encode_map(text, value);
    std::optional<std::uint64_t> bits;
    if (text.ends_with(".npy")) {
      if (!is_map && parameter.bytes == sizeof(void*)) bits = std::bit_cast<std::uint64_t>(buffer(text).data);
    } else if (parameter.bytes <= sizeof(std::uint64_t)) {
      const bool is_bytes = parameter.type.bytes() != static_cast<int>(parameter.bytes);
      bits = number_bits(text, is_bytes ? sim::Type{sim::Type::untyped, 8 * static_cast<int>(parameter.bytes)}
                                        : parameter.type);
    }
    if (!bits) {
      throw UserError(
          fmt::format("argument {}, {}, does not suit a{} parameter of {} bytes; give a number that fits, a "
                      ".npy file for a pointer, or map:BOX:SWIZZLE:FILE.npy for a tensor map",
                      values_.size(), in_quotes(text), parameter.type.is_float() ? " floating-point" : "",
                      parameter.bytes));
    }
    std::memcpy(&value, &*bits, sizeof *bits);
  }

  /// Refuses before the run whatever would stop `save` after it.
  void prepare(const fs::path& folder) const {
    for (const Buffer& one : buffers_) {
      if (std::ranges::count(buffers_, one.name, &Buffer::name) == 1) continue;
      throw UserError(fmt::format("--save would write two buffers to {}", in_quotes(one.name)));
    }
    std::error_code error;
    fs::create_directories(folder, error);
    if (error)
      throw UserError(fmt::format("cannot create {}: {}", in_quotes(folder.string()), error.message()));
  }

  void save(const fs::path& folder) {
    for (Buffer& one : buffers_) {
      device_.copy(one.array.data.data(), one.data, one.array.data.size());
      write_npy(folder / one.name, one.array);
    }
  }

  std::vector<void*> pointers;
  std::vector<MemoryRange> memory;

 private:
  struct Buffer {
    fs::path path;
    std::string name;
    Npy array;
    void* data;  ///< Freed with the device.
  };

  /// A file that is named twice is one buffer.
  const Buffer& buffer(const fs::path& path) {
    for (const Buffer& known : buffers_) {
      std::error_code missing;
      if (fs::equivalent(known.path, path, missing)) return known;
    }
    Npy array = read_npy(path);
    const std::size_t bytes = array.data.size();
    const Buffer& added = buffers_.emplace_back(
        Buffer{path, path.filename().string(), std::move(array), device_.allocate(bytes)});
    device_.copy(added.data, added.array.data.data(), bytes);
    memory.push_back({added.name, added.data, bytes, true});
    return added;
  }

  void encode_map(std::string_view text, TensorMap& map) {
    const std::vector<std::string_view> parts = split(text, ":");
    const auto swizzle = parts.size() >= 4 ? parse_integer(parts[2]) : std::nullopt;
    if (!swizzle || *swizzle < 0 || *swizzle > 128) {
      throw UserError(fmt::format("{} is not a tensor map such as map:128x64:128:a.npy", in_quotes(text)));
    }
    std::vector<std::uint32_t> box = parse_sizes("a box", parts[1], 5);
    const Buffer& source = buffer(text.substr(parts[3].data() - text.data()));
    std::vector<std::int64_t> shape = source.array.shape;
    const int item = source.array.item_bytes;
    if (box.size() != shape.size() || item > 8) {
      throw UserError(fmt::format(
          "{} needs a side for each of the array's {} dimensions, and elements of at most 8 bytes",
          in_quotes(text), shape.size()));
    }
    if (!source.array.fortran_order) {
      std::ranges::reverse(box);
      std::ranges::reverse(shape);
    }
    const bool real = source.array.kind == 'f';
    const std::array<DType, 4> by_size{uint8, real ? fp16 : bf16, real ? fp32 : int32, real ? fp64 : int64};
    TensorMapFields fields{.base = source.data,
                           .dtype = by_size[std::countr_zero(static_cast<unsigned>(item))],
                           .rank = static_cast<int>(shape.size()),
                           .swizzle_bytes = static_cast<int>(*swizzle)};
    std::uint64_t stride = item;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      fields.sizes[axis] = shape[axis];
      fields.box[axis] = box[axis];
      fields.stride_bytes[axis] = stride;
      stride *= shape[axis];
    }
    device_.encode(fields, map);
  }

  Device& device_;
  std::deque<Buffer> buffers_;
  std::deque<TensorMap> values_;
};

Status simulate(const SimFlags& flags) {
  const LaunchShape shape{
      parse_triple("--grid", flags.grid), parse_triple("--block", flags.block),
      parse_triple("--cluster", flags.cluster),
      static_cast<std::uint32_t>(std::min<std::uint64_t>(flags.shared_bytes, UINT32_MAX))};
  const Binary binary = read_binary(flags);
  const sim::Program program = sim::load_program(binary);
  if (flags.arguments.size() != program.parameters.size()) {
    throw UserError(fmt::format("{} takes {} arguments, but was given {}", program.name,
                                program.parameters.size(), flags.arguments.size()));
  }
  const auto device = make_simulator(options_for(flags, program.target));
  Bindings bindings(*device);
  for (std::size_t i = 0; i < flags.arguments.size(); ++i)
    bindings.add(flags.arguments[i], program.parameters[i]);
  if (!flags.save.empty()) bindings.prepare(flags.save);
  device->load(binary)->launch(shape, bindings.pointers, bindings.memory, nullptr);
  if (!flags.save.empty()) bindings.save(flags.save);
  fmt::print(stderr, "{} ran to its end on a {}{}\n", program.name, device->info().name,
             flags.no_checks ? ", unchecked" : ", with no hazard found");
  return Status::success;
}

}  // namespace

void define_sim(Command& command) {
  const auto flags = std::make_shared<SimFlags>();
  command.required("file", flags->file, "A .ptx or .cu file");
  command.option(
      "arguments", flags->arguments,
      "The kernel's arguments: numbers, .npy files for pointers, map:BOX:SWIZZLE:FILE.npy for tensor maps");
  command.required("--grid", flags->grid, "CTAs: X[,Y,Z]");
  command.required("--block", flags->block, "Threads of a CTA: X[,Y,Z]");
  command.option("--cluster", flags->cluster, "CTAs of a cluster: X[,Y,Z]");
  command.option("--smem", flags->shared_bytes, "Bytes of dynamic shared memory");
  command.option("--entry", flags->entry, "The kernel, if the file has several");
  command.option("--save", flags->save, "Write each buffer into this folder, under its file's name");
  command.option("--target", flags->target,
                 "What to compile a .cu file for (sm_90a), and the device to simulate");
  command.option("--seed", flags->seed, "Draw another interleaving");
  command.option("--sms", flags->sms, "Simulate this many SMs");
  command.flag("--strict", flags->strict,
               "Treat the fences that published kernels omit as hazards, not warnings");
  command.flag("--traffic", flags->traffic,
               "List each line's accesses, with bank conflicts and uncoalesced ones");
  command.flag("--no-checks", flags->no_checks, "Skip the checks of ordering");
  command.action([flags] { return simulate(*flags); });
}

}  // namespace kiln::cli
