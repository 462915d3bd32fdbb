#include "runtime/engine/file.h"

#include <fmt/core.h>

#include <cstring>
#include <nlohmann/json.hpp>
#include <numeric>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "runtime/files.h"

// The names of the fields, and the numbers of the enumerations, are part of the format.
// NOLINTBEGIN(misc-use-internal-linkage, misc-no-recursion): the library finds these by their arguments.
namespace kiln {

using Json = nlohmann::json;

void to_json(Json& json, const Binary& binary) {
  json = {{"entry", binary.entry},
          {"cubin", Json::binary({binary.cubin.begin(), binary.cubin.end()})},
          {"ptx", binary.ptx}};
}

void from_json(const Json& json, Binary& binary) {
  const auto& cubin = json.at("cubin").get_binary();
  binary = {json.at("entry"), {cubin.begin(), cubin.end()}, json.at("ptx")};
}

void to_json(Json& json, const Formula::Step& step) { json = {step.op, step.value, step.dimension}; }
void from_json(const Json& json, Formula::Step& step) { step = {json.at(0), json.at(1), json.at(2)}; }

void to_json(Json& json, const LaunchDescription::Step& step);
void from_json(const Json& json, LaunchDescription::Step& step);

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Formula, steps)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TensorMapDescription::Dimension, size, stride, box, step, lower, upper)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TensorMapDescription, argument, dimensions, swizzle_bytes, pixels)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KernelParameter, kind, index, formula)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Requirement, left, right, message)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LaunchDescription::Scratch, name, line, dtype, sizes, dense)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LaunchDescription::Loop, first, end, from, to, stride, argument)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LaunchDescription, threads, cluster, shared_bytes, dependent, sms,
                                   clusters, partial_bytes, counter_count, parameters, tensor_maps,
                                   requirements, in_place, unchanging, ctas_per_sm, scratch, steps, loops)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Interface::Parameter, name, is_tensor, written, storage)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Interface, kernel, parameters)

void to_json(Json& json, const LaunchDescription::Step& step) {
  json = {{"entry", step.entry}, {"launch", step.launch}};
}
void from_json(const Json& json, LaunchDescription::Step& step) {
  step = {json.at("entry"), json.at("launch")};
}

namespace engine {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Step, op, left, right)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Size, name, least, most)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Port, name, dtype, shape, sizes, home, growth)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Assumption, dense, alignment, whole, mappable)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Code, binaries, launch, interface, assumptions)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Operand, kind, dtype, value, real, sizes, strides)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Call::Choice, code, work)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Call, operands, choices)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Buffer, role, position, bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Launch, call, buffers)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Program, steps, guards, output_shapes, buffers, calls, launches)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Blueprint, target, major, minor, specific, sizes, relation, inputs,
                                   outputs, weight_bytes, scratch_bytes, codes, programs)
// NOLINTEND(misc-use-internal-linkage, misc-no-recursion)

namespace {

constexpr std::uint64_t version = 1;
constexpr std::array<char, 8> magic{'K', 'I', 'L', 'N', 'E', 'N', 'G', '\n'};
constexpr std::size_t piece_bytes = std::size_t{8} << 20;

struct Header {
  std::array<char, 8> magic;
  std::uint64_t version;
  std::uint64_t file_bytes;
  std::uint64_t blueprint_bytes;
  std::uint64_t blueprint_hash;
};

std::string_view bytes_of(const auto& value) { return {reinterpret_cast<const char*>(&value), sizeof value}; }

}  // namespace

void write_engine(const std::filesystem::path& path, const Blueprint& blueprint,
                  const std::function<std::string_view(std::size_t)>& weight) {
  std::string text;
  Json::to_cbor(blueprint, text);
  const std::size_t all = std::reduce(blueprint.weight_bytes.begin(), blueprint.weight_bytes.end());
  const Header header{magic, version, sizeof(Header) + text.size() + all + sizeof(XXH64_hash_t), text.size(),
                      XXH3_64bits(text.data(), text.size())};
  write_file(path, [&](const Sink& write) {
    write(bytes_of(header));
    write(text);
    XXH3_state_t hash;
    XXH3_64bits_reset(&hash);
    for (std::size_t i = 0; i < blueprint.weight_bytes.size(); ++i) {
      const std::string_view bytes = weight(i);
      XXH3_64bits_update(&hash, bytes.data(), bytes.size());
      write(bytes);
    }
    write(bytes_of(XXH3_64bits_digest(&hash)));
  });
}

void EngineFile::refuse(const std::string& fault) const {
  throw UserError(fmt::format("{}: {}", path_.string(), fault));
}

void EngineFile::read(void* to, std::size_t bytes) {
  if (!file_.read(static_cast<char*>(to), static_cast<std::streamsize>(bytes)))
    refuse("the engine is truncated");
}

EngineFile::EngineFile(std::filesystem::path path) : path_(std::move(path)), file_(path_, std::ios::binary) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path_, error);
  if (error || !file_) refuse("it cannot be read: " + (error ? error.message() : "it may not be opened"));
  Header header{};
  file_.read(reinterpret_cast<char*>(&header), sizeof header);
  if (std::memcmp(header.magic.data(), magic.data(), std::min<std::size_t>(size, magic.size())) != 0)
    refuse("it is no engine; 'kiln build' makes one from an ONNX model");
  if (!file_) refuse("the engine is truncated");
  if (header.version != version)
    refuse(fmt::format("the engine has version {}, and this Kiln reads version {}", header.version, version));
  if (size < header.file_bytes)
    refuse(fmt::format("the engine is truncated: it has {} of its {} bytes", size, header.file_bytes));
  if (size > header.file_bytes || header.blueprint_bytes > size)
    refuse("the engine is damaged: its length is wrong");
  std::string text(header.blueprint_bytes, '\0');
  read(text.data(), text.size());
  if (XXH3_64bits(text.data(), text.size()) != header.blueprint_hash)
    refuse("the engine is damaged: its code has another checksum");
  try {
    blueprint_ = Json::from_cbor(text);
  } catch (const Json::exception& fault) {
    refuse(fmt::format("the engine is damaged: {}", fault.what()));
  }
  weights_ = file_.tellg();
}

std::unique_ptr<Engine> EngineFile::load(const std::shared_ptr<Device>& device) {
  check_device(blueprint_, device->info());
  file_.seekg(weights_);
  // One allocation costs less than hundreds.
  std::size_t all = 0;
  for (const std::size_t bytes : blueprint_.weight_bytes) all += Workspace::padded(bytes);
  const std::shared_ptr<void> memory = allocate_owned(device, all);
  auto* next = static_cast<std::byte*>(memory.get());
  std::vector<std::shared_ptr<void>> weights;
  std::vector<char> piece(std::min(piece_bytes, all));
  XXH3_state_t hash;
  XXH3_64bits_reset(&hash);
  for (const std::size_t bytes : blueprint_.weight_bytes) {
    for (std::size_t done = 0; done < bytes; done += piece.size()) {
      const std::size_t length = std::min(piece.size(), bytes - done);
      read(piece.data(), length);
      XXH3_64bits_update(&hash, piece.data(), length);
      device->copy(next + done, piece.data(), length);
    }
    weights.emplace_back(memory, next);
    next += Workspace::padded(bytes);
  }
  XXH64_hash_t expected = 0;
  read(&expected, sizeof expected);
  if (expected != XXH3_64bits_digest(&hash))
    refuse("the engine is damaged: its weights have another checksum");
  return std::make_unique<Engine>(blueprint_, std::move(weights), device);
}

}  // namespace engine
}  // namespace kiln
