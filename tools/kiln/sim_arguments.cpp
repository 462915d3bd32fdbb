#include "tools/kiln/sim_arguments.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "kiln/error.h"
#include "runtime/files.h"
#include "runtime/sim/cpp_names.h"
#include "runtime/text.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view forms =
    "give a number that fits, a .npy file for a pointer, map:BOX:SWIZZLE:FILE.npy for a tensor map, or "
    "struct:FIELD,FIELD for a struct";

bool names_array(std::string_view text) { return lower_case(text).ends_with(".npy"); }

/// The type that a number such as `bf16:0.5` states.
std::optional<sim::Type> stated_type(std::string_view text) {
  const std::size_t colon = text.find(':');
  const auto type = colon != std::string_view::npos ? sim::type_named(text.substr(0, colon)) : std::nullopt;
  return type && type->count == 1 && type->bits >= 8 && type->bits <= 64 ? type : std::nullopt;
}

template <class T>
std::vector<std::byte> bytes_of(const T& value, std::size_t count = sizeof(T)) {
  const auto all = std::as_bytes(std::span(&value, 1)).first(count);
  return {all.begin(), all.end()};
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

}  // namespace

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

std::optional<SimArguments::Bytes> SimArguments::value(std::string_view text, sim::Type type,
                                                       std::size_t bytes) {
  if (text.starts_with("struct:")) return fields(text.substr(text.find(':') + 1), bytes);
  if (text.starts_with("map:")) {
    const TensorMap map = tensor_map(text);
    if (bytes == sizeof map) return bytes_of(map);
    if (bytes != sizeof(void*)) return std::nullopt;
    void* copy = device_.allocate(sizeof map);
    device_.copy(copy, &map, sizeof map);
    memory_.push_back({"a tensor map", copy, sizeof map, false});
    return bytes_of(copy);
  }
  if (names_array(text))
    return bytes == sizeof(void*) ? std::optional(bytes_of(buffer(text).data)) : std::nullopt;
  if (bytes == 0 || bytes > sizeof(std::uint64_t)) return std::nullopt;
  if (type.bytes() != static_cast<int>(bytes)) type = {sim::Type::untyped, 8 * static_cast<int>(bytes)};
  if (const auto stated = stated_type(text)) {
    if (stated->bits != type.bits) return std::nullopt;
    type = *stated;
    text.remove_prefix(text.find(':') + 1);
  }
  const auto bits = number_bits(text, type);
  return bits ? std::optional(bytes_of(*bits, bytes)) : std::nullopt;
}

// Each field lies at a multiple of its own size, as in C.
std::optional<SimArguments::Bytes> SimArguments::fields(std::string_view list, std::size_t bytes) {
  Bytes all;
  std::size_t alignment = 1;
  const auto pad = [&](std::size_t size) { all.resize((all.size() + size - 1) / size * size); };
  for (const std::string_view field : split(list, ",")) {
    const std::size_t size =
        names_array(field) ? sizeof(void*) : stated_type(field).value_or(sim::types::b32).bytes();
    const auto part = field.starts_with("struct:") ? std::nullopt : value(field, sim::types::b32, size);
    if (!part) return std::nullopt;
    alignment = std::max(alignment, size);
    pad(size);
    all.insert(all.end(), part->begin(), part->end());
  }
  pad(alignment);
  return all.size() == bytes ? std::optional(all) : std::nullopt;
}

void SimArguments::add(std::string_view text, const sim::Program::Parameter& parameter) {
  auto bytes = value(text, parameter.type, parameter.bytes);
  if (!bytes) {
    throw UserError(fmt::format("argument {}, {}, does not suit a{} parameter of {} bytes; {}",
                                values_.size() + 1, in_quotes(text),
                                parameter.type.is_float() ? " floating-point" : "", parameter.bytes, forms));
  }
  pointers_.push_back(values_.emplace_back(std::move(*bytes)).data());
}

void SimArguments::set(std::string_view assignment, const sim::Program& program) {
  const std::size_t equals = assignment.find('=');
  if (equals == std::string_view::npos)
    throw UserError(fmt::format("--set takes NAME=VALUE, not {}", in_quotes(assignment)));
  const std::string_view name = assignment.substr(0, equals);
  const std::string_view text = assignment.substr(equals + 1);
  std::vector<std::string_view> names(program.globals.size());
  std::ranges::transform(program.globals, names.begin(),
                         [](const auto& global) -> std::string_view { return global.name; });
  const std::vector<std::string_view> named = sim::symbols_named(name, names);
  if (named.size() != 1) {
    throw UserError(fmt::format("{} is not the name of one variable of {}, which uses {}", in_quotes(name),
                                program.name, names.empty() ? "none" : sim::list_names(names)));
  }
  const sim::Program::Global& variable =
      *std::ranges::find(program.globals, named[0], &sim::Program::Global::name);
  std::optional<Bytes> bytes;
  if (names_array(text) && !text.starts_with("map:") && !text.starts_with("struct:")) {
    bytes = buffers_.emplace_back(Buffer{{}, fs::path(text).filename(), read_npy(text), variable.data})
                .array.data;
  } else {
    bytes = value(text, sim::types::b32, variable.bytes);
  }
  if (!bytes || bytes->size() > variable.bytes) {
    throw UserError(fmt::format("{} does not suit `{}`, which has {} bytes", in_quotes(text), variable.name,
                                variable.bytes));
  }
  std::ranges::copy(*bytes, variable.data);
}

void SimArguments::prepare(const fs::path& folder, std::span<const std::string> sources) const {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error)
    throw UserError(fmt::format("cannot create {}: {}", in_quotes(folder.string()), error.message()));
  for (const Buffer& one : buffers_) {
    if (std::ranges::count(buffers_, one.name, &Buffer::name) != 1)
      throw UserError(fmt::format("--save would write two buffers to {}", in_quotes(one.name)));
    for (const std::string& source : sources) {
      if (fs::equivalent(folder / one.name, source, error)) {
        throw UserError(fmt::format("--save would replace the kernel's file {} with {}", in_quotes(source),
                                    in_quotes(one.name)));
      }
    }
  }
}

void SimArguments::save(const fs::path& folder) {
  for (Buffer& one : buffers_) {
    device_.copy(one.array.data.data(), one.data, one.array.data.size());
    write_npy(folder / one.name, one.array);
  }
}

const SimArguments::Buffer& SimArguments::buffer(const fs::path& path) {
  for (const Buffer& known : buffers_) {
    std::error_code missing;
    if (fs::equivalent(known.path, path, missing)) return known;
  }
  Npy array = read_npy(path);
  const std::size_t bytes = array.data.size();
  const Buffer& added = buffers_.emplace_back(
      Buffer{path, path.filename().string(), std::move(array), device_.allocate(bytes)});
  device_.copy(added.data, added.array.data.data(), bytes);
  memory_.push_back({added.name, added.data, bytes, true});
  return added;
}

TensorMap SimArguments::tensor_map(std::string_view text) {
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
    throw UserError(
        fmt::format("{} needs a side for each of the array's {} dimensions, and elements of at most 8 bytes",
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
  TensorMap map{};
  device_.encode(fields, map);
  return map;
}

}  // namespace kiln::cli
