#include "runtime/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>
#include <limits>
#include <optional>

#include "kiln/error.h"
#include "kiln/numbers.h"
#include "runtime/files.h"

namespace kiln {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::size_t most_dimensions = 64;  // NumPy's own limit.
constexpr char host_order = std::endian::native == std::endian::little ? '<' : '>';

/// Reads the Python literals of a header.
class Header {
 public:
  explicit Header(std::string_view text) : text_(text) {}

  bool take(std::string_view token) {
    skip_spaces();
    if (!text_.starts_with(token)) return false;
    text_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) fail(in_quotes(token));
  }

  std::string_view string() {
    const char quote = take("'") ? '\'' : take("\"") ? '"' : '\0';
    const std::size_t end = text_.find(quote);
    if (quote == '\0' || end == std::string_view::npos) fail("a string");
    const std::string_view value = text_.substr(0, end);
    text_.remove_prefix(end + 1);
    return value;
  }

  bool truth() {
    if (take("True")) return true;
    if (!take("False")) fail("True or False");
    return false;
  }

  std::vector<std::int64_t> shape() {
    std::vector<std::int64_t> sizes;
    expect("(");
    while (!take(")")) {
      std::int64_t size = 0;
      const auto [end, error] = std::from_chars(text_.data(), text_.data() + text_.size(), size);
      if (error != std::errc() || size < 0 || sizes.size() == most_dimensions) fail("a size");
      text_.remove_prefix(end - text_.data());
      sizes.push_back(size);
      take("L");  // Python 2 wrote this after a long integer.
      if (!take(",") && !text_.starts_with(")")) fail("',' or ')'");
    }
    return sizes;
  }

  [[noreturn]] void fail(std::string_view expected) const {
    throw UserError(
        fmt::format("the header is damaged: expected {} at {}", expected, in_quotes(text_.substr(0, 16))));
  }

 private:
  void skip_spaces() { text_.remove_prefix(std::min(text_.find_first_not_of(" \t\r\n"), text_.size())); }

  std::string_view text_;
};

bool is_known(char kind, int bytes) {
  switch (kind) {
    case 'b': return bytes == 1;
    case 'i':
    case 'u': return bytes == 1 || bytes == 2 || bytes == 4 || bytes == 8;
    case 'f': return bytes == 2 || bytes == 4 || bytes == 8 || bytes == sizeof(long double);
    case 'c': return bytes == 8 || bytes == 16 || bytes == 2 * sizeof(long double);
    default: return false;
  }
}

/// Reads a type such as "<f4" into `array`, and returns whether its bytes are in the other order.
bool read_type(std::string_view type, Npy& array) {
  std::string_view rest = type;
  char order = '=';
  if (rest.find_first_of("<>|=") == 0) {
    order = rest[0];
    rest.remove_prefix(1);
  }
  array.item_bytes = 0;
  if (rest.size() >= 2) {
    array.kind = rest[0];
    const char* end = rest.data() + rest.size();
    if (std::from_chars(rest.data() + 1, end, array.item_bytes).ptr != end) array.item_bytes = 0;
  }
  if (!is_known(array.kind, array.item_bytes))
    throw UserError(
        fmt::format("its type {} is not one of NumPy's numbers; save it as float32", in_quotes(type)));
  return (order == '<' || order == '>') && order != host_order;
}

/// Fills in all but the data, and returns whether the data's bytes are in the other order.
bool read_header(std::string_view text, Npy& array) {
  Header header(text);
  std::optional<bool> swapped;
  std::optional<bool> fortran_order;
  std::optional<std::vector<std::int64_t>> shape;
  header.expect("{");
  for (bool more = !header.take("}"); more; more = !header.take("}")) {
    const std::string_view key = header.string();
    header.expect(":");
    if (key == "descr") {
      if (header.take("[")) throw UserError("it holds records, not numbers; save one field");
      swapped = read_type(header.string(), array);
    } else if (key == "fortran_order") {
      fortran_order = header.truth();
    } else if (key == "shape") {
      shape = header.shape();
    } else {
      throw UserError(fmt::format("the header is damaged: it has the unknown key {}", in_quotes(key)));
    }
    header.take(",");
  }
  if (!swapped || !fortran_order || !shape)
    throw UserError("the header is damaged: it needs 'descr', 'fortran_order' and 'shape'");
  array.fortran_order = *fortran_order;
  array.shape = std::move(*shape);
  return *swapped;
}

std::size_t data_bytes(const Npy& array) {
  std::int64_t bytes = array.item_bytes;
  for (const std::int64_t size : array.shape)
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(size, 1), &bytes))
      throw UserError("the header is damaged: its shape is larger than any memory");
  return std::ranges::count(array.shape, 0) > 0 ? 0 : bytes;
}

template <class T>
long double read(const std::byte* item) {
  T value;
  std::memcpy(&value, item, sizeof value);
  return value;
}

/// A long double holds every 64-bit integer exactly on the hosts that CUDA supports.
long double value_of(char kind, int bytes, const std::byte* item) {
  if (kind == 'b') return *item != std::byte{0};
  if (kind == 'f')
    return bytes > 8 ? read<long double>(item)
                     : load_number(bytes == 2   ? fp16
                                   : bytes == 4 ? fp32
                                                : fp64,
                                   item);
  switch (bytes) {
    case 1: return kind == 'i' ? read<std::int8_t>(item) : read<std::uint8_t>(item);
    case 2: return kind == 'i' ? read<std::int16_t>(item) : read<std::uint16_t>(item);
    case 4: return kind == 'i' ? read<std::int32_t>(item) : read<std::uint32_t>(item);
    default: return kind == 'i' ? read<std::int64_t>(item) : read<std::uint64_t>(item);
  }
}

/// Returns whether `type` holds `value` exactly.
bool store_integer(DType type, std::byte* element, long double value) {
  if (type != int64) {
    store_number(type, element, static_cast<double>(value));
    return load_number(type, element) == value;
  }
  if (!(value >= -0x1p63L && value < 0x1p63L)) return false;
  const auto integer = static_cast<std::int64_t>(value);
  std::memcpy(element, &integer, sizeof integer);
  return integer == value;
}

}  // namespace

Npy Npy::from(DType type, std::vector<std::int64_t> shape, bool fortran_order,
              std::span<const std::byte> elements) {
  Npy array{.kind = is_float(type)                    ? 'f'
                    : type == boolean                 ? 'b'
                    : type == uint8 || type == uint32 ? 'u'
                                                      : 'i',
            .item_bytes = size_of(type),
            .shape = std::move(shape),
            .fortran_order = fortran_order};
  if (type != bf16 && type != e4m3 && type != e5m2) {
    array.data.assign(elements.begin(), elements.end());
    return array;
  }
  const std::size_t count = elements.size() / size_of(type);
  array.item_bytes = sizeof(float);
  array.data.resize(count * sizeof(float));
  for (std::size_t i = 0; i < count; ++i)
    store_number(fp32, &array.data[i * sizeof(float)], load_number(type, &elements[i * size_of(type)]));
  return array;
}

std::vector<std::byte> Npy::to(DType type) const {
  if (kind == 'c') throw UserError(fmt::format("complex numbers cannot become {}", name_of(type)));
  const std::size_t count = data.size() / item_bytes;
  std::vector<std::byte> elements(count * size_of(type));
  for (std::size_t i = 0; i < count; ++i) {
    const long double value = value_of(kind, item_bytes, &data[i * item_bytes]);
    std::byte* element = &elements[i * size_of(type)];
    if (is_float(type)) {
      store_number(type, element, static_cast<double>(value));
    } else if (!store_integer(type, element, value)) {
      throw UserError(fmt::format("element {} is {}, which {} cannot hold", i, static_cast<double>(value),
                                  name_of(type)));
    }
  }
  return elements;
}

Npy parse_npy(std::string_view bytes) {
  if (bytes.starts_with("PK"))
    throw UserError("it is a zip archive such as .npz; save one array with numpy.save");
  if (!bytes.starts_with(magic))
    throw UserError(bytes.empty() ? "it is empty" : "it does not start as a .npy file does");
  const auto take = [&](std::size_t count) {
    if (bytes.size() < count) throw UserError("it ends inside its header");
    const std::string_view taken = bytes.substr(0, count);
    bytes.remove_prefix(count);
    return taken;
  };
  const int version = static_cast<unsigned char>(take(magic.size() + 2)[magic.size()]);
  if (version < 1 || version > 3)
    throw UserError(fmt::format("its format has version {}, and Kiln reads versions 1 to 3", version));
  std::size_t header_bytes = 0;
  for (int shift = 0; const unsigned char byte : take(version == 1 ? 2 : 4)) {
    header_bytes |= std::size_t{byte} << shift;
    shift += 8;
  }

  Npy array;
  const bool swapped = read_header(take(header_bytes), array);
  if (bytes.size() != data_bytes(array)) {
    throw UserError(fmt::format("its shape ({}) needs {} bytes of data, but it has {}",
                                fmt::join(array.shape, ", "), data_bytes(array), bytes.size()));
  }
  const auto data = std::as_bytes(std::span(bytes));
  array.data.assign(data.begin(), data.end());
  if (swapped) {
    const int width = array.kind == 'c' ? array.item_bytes / 2 : array.item_bytes;
    for (auto item = array.data.begin(); item != array.data.end(); item += width)
      std::reverse(item, item + width);
  }
  return array;
}

Npy read_npy(const std::filesystem::path& path) {
  const std::string bytes = read_file(path);
  try {
    return parse_npy(bytes);
  } catch (const UserError& error) {
    throw UserError(fmt::format("cannot read {}: {}", path.string(), error.what()));
  }
}

std::string format_npy(const Npy& array) {
  std::string header = fmt::format("{{'descr': '{}{}{}', 'fortran_order': {}, 'shape': ({}{}), }}",
                                   array.item_bytes == 1 ? '|' : host_order, array.kind, array.item_bytes,
                                   array.fortran_order ? "True" : "False", fmt::join(array.shape, ", "),
                                   array.shape.size() == 1 ? "," : "");
  // The data starts at a multiple of 64 bytes, after a newline.
  const std::size_t prefix_bytes = magic.size() + 4;
  header.append(63 - (prefix_bytes + header.size()) % 64, ' ').push_back('\n');
  std::string bytes(magic);
  bytes += {'\1', '\0', static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)};
  return bytes.append(header).append(reinterpret_cast<const char*>(array.data.data()), array.data.size());
}

void write_npy(const std::filesystem::path& path, const Npy& array) { write_file(path, format_npy(array)); }

}  // namespace kiln
