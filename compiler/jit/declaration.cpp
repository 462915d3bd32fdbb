#include "kiln/declaration.h"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/files.h"
#include "runtime/text.h"

namespace kiln {
namespace {

class Reader {
 public:
  explicit Reader(std::string_view text) : rest_(trimmed(text)) {}

  bool take(char token) {
    if (!rest_.starts_with(token)) return false;
    rest_ = trimmed(rest_.substr(1));
    return true;
  }

  /// Any text up to the next punctuation or space.
  std::string word(std::string_view what) {
    const std::string_view found = rest_.substr(0, rest_.find_first_of("()[],:= \t\r\n"));
    if (found.empty()) fail(what);
    rest_ = trimmed(rest_.substr(found.size()));
    return std::string(found);
  }

  /// Calls `read` for each item of a list that is open already.
  void list(char close, const std::function<void()>& read) {
    while (!take(close)) {
      read();
      if (!take(',') && !rest_.starts_with(close)) fail(fmt::format("',' or '{}'", close));
    }
  }

  void finish() const {
    if (!rest_.empty()) fail("the end");
  }

  [[noreturn]] void fail(std::string_view expected) const {
    throw UserError(
        fmt::format("declaration: expected {} at {}; write it as in \"scale(x[m,n], y[m,n], factor)\"",
                    expected, rest_.empty() ? "its end" : in_quotes(rest_)));
  }

 private:
  std::string_view rest_;
};

Declaration::Parameter read_parameter(Reader& reader) {
  Declaration::Parameter parameter{.name = reader.word("a parameter's name")};
  if (reader.take(':')) parameter.dtype = parse_dtype(reader.word("a type"));
  if (reader.take('[')) {
    auto& sizes = parameter.sizes.emplace();
    reader.list(']', [&] { sizes.push_back(reader.word("a size")); });
  }
  if (reader.take('=')) {
    const std::string text = reader.word("a number");
    parameter.value = parse_real(text);
    if (!parameter.value)
      throw UserError(
          fmt::format("declaration: the default of {} is {}, not a number", parameter.name, in_quotes(text)));
  }
  return parameter;
}

std::string describe(const Declaration::Parameter& parameter) {
  std::string text = parameter.name;
  if (parameter.dtype) text += fmt::format(": {}", name_of(*parameter.dtype));
  if (parameter.sizes) text += fmt::format("[{}]", fmt::join(*parameter.sizes, ","));
  if (parameter.value) text += fmt::format("={}", *parameter.value);
  return text;
}

}  // namespace

Declaration::Declaration(std::string_view text) {
  Reader reader(text);
  name = reader.word("the kernel's name");
  if (reader.take('(')) reader.list(')', [&] { parameters.push_back(read_parameter(reader)); });
  reader.finish();
}

std::pair<std::string, std::int64_t> Declaration::quotient(const std::string& size) {
  const std::size_t slash = size.find('/');
  const auto divisor = slash == std::string::npos ? std::nullopt : parse_integer(size.substr(slash + 1));
  if (!divisor || *divisor < 1 || *divisor > INT32_MAX) return {size, 1};
  return {size.substr(0, slash), *divisor};
}

int Declaration::index_of(std::string_view parameter) const {
  const auto found = std::ranges::find(parameters, parameter, &Parameter::name);
  if (found == parameters.end())
    throw UserError(fmt::format("{} has no parameter {}", str(), in_quotes(parameter)));
  return static_cast<int>(found - parameters.begin());
}

void Declaration::set_types(DType type, std::initializer_list<std::string_view> outputs) {
  for (Parameter& parameter : parameters)
    if (parameter.sizes) parameter.dtype = type;
  for (const std::string_view output : outputs) (*this)[output].dtype = type == tf32 ? fp32 : type;
}

Sizes Declaration::match(std::span<const Argument> arguments) const {
  Sizes sizes;
  std::map<std::string, std::string> origins;
  std::vector<std::pair<std::size_t, int>> quotients;
  for (std::size_t i = 0; i < std::min(parameters.size(), arguments.size()); ++i) {
    const Parameter& parameter = parameters[i];
    const Tensor& tensor = arguments[i].tensor;
    if (arguments[i].kind == Argument::Kind::real && parameter.dtype && !is_float(*parameter.dtype))
      throw UserError(
          fmt::format("{}: {} must be an integer, not {}", name, parameter.name, arguments[i].real));
    if (arguments[i].kind != Argument::Kind::tensor) continue;
    const auto refuse = [&](std::string_view reason) {
      throw UserError(
          fmt::format("{}: {} was given {}, {}", name, describe(parameter), tensor.str(), reason));
    };
    if (parameter.dtype && parameter.dtype != tensor.dtype) refuse("whose type differs");
    if (!parameter.sizes) continue;
    if (std::ssize(*parameter.sizes) != tensor.rank)
      refuse(fmt::format("which has rank {}, not {}", tensor.rank, parameter.sizes->size()));
    for (int dimension = 0; dimension < tensor.rank; ++dimension) {
      const std::string& size = (*parameter.sizes)[dimension];
      const std::int64_t value = tensor.sizes[dimension];
      if (const std::optional<std::int64_t> fixed = parse_integer(size)) {
        if (*fixed != value) refuse(fmt::format("whose dimension {} is not {}", dimension, size));
      } else if (quotient(size).first != size) {
        quotients.emplace_back(i, dimension);
      } else if (sizes.try_emplace(size, value).second) {
        origins[size] = parameter.name;
      } else if (sizes[size] != value) {
        refuse(fmt::format("so {} is {}, but it is {} in {}", size, value, sizes[size], origins[size]));
      }
    }
  }
  // A size that appears in quotients alone is taken from the first of them.
  for (const auto& [i, dimension] : quotients) {
    const std::string& size = parameters[i].sizes.value()[dimension];
    const auto [whole, divisor] = quotient(size);
    const std::int64_t value = arguments[i].tensor.sizes[dimension];
    if (sizes.try_emplace(whole, value * divisor).second) origins[whole] = parameters[i].name;
    if ((sizes[whole] + divisor - 1) / divisor == value) continue;
    throw UserError(fmt::format("{}: {} was given {}, so {} is {}, but {} is {} in {}", name,
                                describe(parameters[i]), arguments[i].tensor.str(), size, value, whole,
                                sizes[whole], origins[whole]));
  }
  return sizes;
}

std::string Declaration::str() const {
  std::vector<std::string> items(parameters.size());
  std::ranges::transform(parameters, items.begin(), describe);
  return fmt::format("{}({})", name, fmt::join(items, ", "));
}

}  // namespace kiln
