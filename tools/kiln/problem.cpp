#include "tools/kiln/problem.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "compiler/jit/assignments.h"
#include "kiln/source_file.h"
#include "runtime/files.h"
#include "runtime/launcher.h"
#include "runtime/text.h"

namespace kiln::cli {
namespace {

alignas(256) std::byte nowhere;

std::int64_t parse_size(std::string_view name, std::string_view text) {
  const std::optional<std::int64_t> size = parse_integer(text);
  if (!size || *size < 0 || *size > max_size)
    throw UserError(fmt::format("{} cannot be {}; it takes a whole number from 0 to {}", name,
                                in_quotes(text), max_size));
  return *size;
}

/// Row-major, except that `dense` is moved to the end.
Tensor dense_along(DType type, Shape shape, int dense) {
  if (shape.empty()) return Tensor::row_major(&nowhere, type, shape);
  std::swap(shape.at(dense < 0 ? dense + shape.size() : dense), shape.back());
  return Tensor::row_major(&nowhere, type, shape).transposed(dense, -1);
}

/// Reads counts such as "100+0+156", and gives their sum to the size total_NAME.
Npy parse_counts(const std::string& name, std::string_view text, Sizes& sizes) {
  std::vector<std::int32_t> counts;
  std::int64_t total = 0;
  for (const std::string_view part : split(text, "+"))
    total += counts.emplace_back(static_cast<std::int32_t>(parse_size("a part of " + name, part)));
  const std::string total_name = "total_" + name;
  if (sizes.try_emplace(total_name, parse_size(total_name, std::to_string(total))).first->second != total)
    throw UserError(fmt::format("{} is {}, but {} add up to {}", total_name, sizes[total_name], name, total));
  return Npy::from(int32, {std::ssize(counts)}, false, std::as_bytes(std::span(counts)));
}

}  // namespace

Problem::Problem(std::string_view kernel, std::string_view settings,
                 const std::map<std::string, std::string>& files)
    : Problem(find_family(kernel), settings, files) {}

Problem::Problem(const Family& family, std::string_view settings,
                 const std::map<std::string, std::string>& files)
    : given_(detail::parse_assignments(settings)), kernel_(choose_kernel(family, files)) {
  const Declaration& declaration = kernel_.declaration();
  for (const auto& [name, file] : files_) {
    const Declaration::Parameter& parameter = declaration.parameters[declaration.index_of(name)];
    if (parameter.access != Access::in && parameter.access != Access::in_out)
      throw UserError(fmt::format("{} is not an input tensor of {}", name, declaration.name));
    take_sizes_of_file(parameter, file);
  }
  for (const Declaration::Parameter& parameter : declaration.parameters) {
    const auto file = files_.find(parameter.name);
    for (std::size_t i = 0; file != files_.end() && parameter.sizes && i < parameter.sizes->size(); ++i) {
      const auto [name, divisor] = Declaration::quotient((*parameter.sizes)[i]);
      sizes_.try_emplace(name, file->second.shape[i] * divisor);
    }
  }
  if (declaration.derived_sizes) {
    sizes_.insert(family.sizes.begin(), family.sizes.end());
    sizes_.merge(declaration.derived_sizes(sizes_));
  }
  for (const Declaration::Parameter& parameter : declaration.parameters)
    layout_.push_back(parameter.access == Access::scalar ? make_scalar(parameter)
                                                         : make_tensor(family, parameter));
  refuse_leftovers(family);
  choose_scalar_types();
}

Kernel Problem::choose_kernel(const Family& family, const std::map<std::string, std::string>& files) {
  for (const auto& [name, path] : files)
    if (given_.contains(name))
      throw UserError(fmt::format("{} is given twice, as a value and as a file", name));
  Settings settings = family.take_options(given_);
  take_sizes(family);
  settings.sizes = sizes_;
  for (const auto& [name, path] : files) {
    files_[name] = read_npy(path);
    settings.ranks[name] = static_cast<int>(files_[name].shape.size());
  }
  Kernel kernel = family.make(settings);
  // Random numbers make no sense as counts, so an option of the input's name lists them.
  for (const Declaration::Parameter& parameter : kernel.declaration().parameters) {
    if (parameter.dtype == int32 && settings.values.contains(parameter.name) &&
        !files_.contains(parameter.name))
      files_[parameter.name] = parse_counts(parameter.name, settings[parameter.name], sizes_);
  }
  return kernel;
}

void Problem::take_sizes(const Family& family) {
  if (const auto joined = given_.extract("")) {
    const std::string text = lower_case(joined.mapped());
    const std::vector<std::string_view> parts = split(text, "x*");
    if (parts.size() < 2 || parts.size() > family.sizes.size() || !parse_integer(parts[0]))
      throw UserError(
          fmt::format("{} is neither NAME=VALUE nor sizes such as 512x256", in_quotes(joined.mapped())));
    for (std::size_t i = 0; i < parts.size(); ++i)
      sizes_[family.sizes[i].first] = parse_size(family.sizes[i].first, parts[i]);
  }
  for (const auto& [name, usual] : family.sizes) {
    const auto item = given_.extract(lower_case(name));
    if (!item) continue;
    const std::int64_t size = parse_size(name, item.mapped());
    if (sizes_.try_emplace(name, size).first->second != size)
      throw UserError(fmt::format("{} is given twice, as {} and {}", name, sizes_[name], size));
  }
}

void Problem::take_sizes_of_file(const Declaration::Parameter& parameter, const Npy& file) {
  if (!parameter.sizes) return;
  const std::vector<std::string>& names = *parameter.sizes;
  const std::string mismatch = fmt::format("{}[{}] cannot take an array of shape ({})", parameter.name,
                                           fmt::join(names, ","), fmt::join(file.shape, ", "));
  if (names.size() != file.shape.size())
    throw UserError(fmt::format("{}: it has rank {}, not {}", mismatch, file.shape.size(), names.size()));
  for (std::size_t i = 0; i < names.size(); ++i) {
    // A quotient gives a size only if nothing else does. The launch checks it.
    if (Declaration::quotient(names[i]).second > 1) continue;
    const std::int64_t known = sizes_.try_emplace(names[i], file.shape[i]).first->second;
    if (known != file.shape[i])
      throw UserError(fmt::format("{}: {} is {}, not {}", mismatch, names[i], known, file.shape[i]));
  }
}

Argument Problem::make_scalar(const Declaration::Parameter& parameter) {
  std::optional<double> value = parameter.value;
  const auto item = given_.extract(lower_case(parameter.name));
  if (item) value = parse_real(item.mapped());
  const bool whole = parameter.dtype && !is_float(*parameter.dtype);
  if (!value || (whole && round_to(*parameter.dtype, *value) != *value))
    throw UserError(fmt::format("give {0}={1}", parameter.name, whole ? "INTEGER" : "NUMBER"));
  const bool written_whole = (!item || parse_integer(item.mapped())) && round_to(int32, *value) == *value;
  if (!parameter.dtype && written_whole) untyped_integers_.push_back(layout_.size());
  if (whole) return {.kind = Argument::Kind::integer, .integer = static_cast<std::int64_t>(*value)};
  return {.kind = Argument::Kind::real, .real = *value};
}

// Under `scale=2`, a kernel's `1 / scale` is a half. So a number stays a float wherever one will do.
void Problem::choose_scalar_types() {
  if (untyped_integers_.empty()) return;
  const auto traces = [&] {
    try {
      return !kernel_.fingerprint(layout_).empty();
    } catch (const UserError&) {
      return false;
    }
  };
  const bool has_floats = std::ranges::any_of(layout_, [](const Argument& argument) {
    return argument.kind == Argument::Kind::tensor && is_float(argument.tensor.dtype);
  });
  const std::vector<Argument> as_floats = layout_;
  for (const std::size_t i : untyped_integers_)
    layout_[i] = {.kind = Argument::Kind::integer, .integer = static_cast<std::int64_t>(as_floats[i].real)};
  for (const std::size_t i : untyped_integers_) {
    if (!has_floats || round_to(fp32, as_floats[i].real) != as_floats[i].real) continue;
    const Argument integer = std::exchange(layout_[i], as_floats[i]);
    if (!traces()) layout_[i] = integer;
  }
}

DType Problem::type_of(const Declaration::Parameter& parameter) {
  if (parameter.dtype) return *parameter.dtype;
  if (const auto usual = given_.extract("dtype")) usual_type_ = parse_dtype(usual.mapped());
  if (const auto own = given_.extract(lower_case(parameter.name) + ".dtype"))
    return parse_dtype(own.mapped());
  return usual_type_ == tf32 && parameter.access != Access::in ? fp32 : usual_type_.value_or(bf16);
}

Shape Problem::undeclared_shape(const Declaration::Parameter& parameter) {
  const auto item = given_.extract(lower_case(parameter.name));
  if (!item)
    throw UserError(fmt::format("{0} has no declared sizes; give them, as in {0}=512x256", parameter.name));
  Shape shape;
  const std::string text = lower_case(item.mapped());
  for (const std::string_view part : split(text, "x*"))
    shape.push_back(parse_size("a size of " + parameter.name, part));
  return shape;
}

Argument Problem::make_tensor(const Family& family, const Declaration::Parameter& parameter) {
  const DType type = type_of(parameter);
  const auto dense = given_.extract(lower_case(parameter.name) + ".dense");
  if (const auto file = files_.find(parameter.name); file != files_.end()) {
    if (dense)
      throw UserError(
          fmt::format("{} keeps the order of its file, so it takes no {}", parameter.name, dense.key()));
    return {.tensor = (file->second.fortran_order ? Tensor::column_major : Tensor::row_major)(
                &nowhere, type, file->second.shape)};
  }
  if (!parameter.sizes) {
    const Shape shape = undeclared_shape(parameter);
    const std::int64_t dimension = dense ? parse_integer(dense.mapped()).value_or(-2) : -1;
    if (dense && (dimension < 0 || dimension >= std::ssize(shape)))
      throw UserError(fmt::format("{} takes a dimension from 0 to {}", dense.key(), shape.size() - 1));
    return {.tensor = dense_along(type, shape, static_cast<int>(dimension))};
  }
  const std::vector<std::string>& names = *parameter.sizes;
  Shape shape;
  for (const std::string& size : names) {
    const auto [name, divisor] = Declaration::quotient(size);
    const auto usual = std::ranges::find(family.sizes, name, &decltype(family.sizes)::value_type::first);
    if (usual != family.sizes.end()) sizes_.insert(*usual);
    const std::int64_t whole =
        sizes_.contains(name) ? sizes_[name] : parse_size("the size of " + parameter.name, name);
    shape.push_back((whole + divisor - 1) / divisor);
  }
  if (!dense) return {.tensor = dense_along(type, shape, parameter.dense)};
  const auto dimension = std::ranges::find_if(names, [wanted = lower_case(dense.mapped())](const auto& size) {
    return lower_case(size) == wanted || lower_case(Declaration::quotient(size).first) == wanted;
  });
  if (dimension == names.end())
    throw UserError(fmt::format("{} cannot be {}; it takes {}", dense.key(), in_quotes(dense.mapped()),
                                fmt::join(names, ", ")));
  return {.tensor = dense_along(type, shape, static_cast<int>(dimension - names.begin()))};
}

void Problem::refuse_leftovers(const Family& family) const {
  if (given_.empty()) return;
  std::vector<std::string> known;
  for (const auto& [name, usual] : family.sizes) known.push_back(name);
  for (const Family::Option& option : family.options) known.push_back(option.name);
  for (const Declaration::Parameter& parameter : kernel_.declaration().parameters) {
    if (parameter.dtype || parameter.access == Access::scalar) continue;
    if (std::ranges::count(known, "dtype") == 0) known.emplace_back("dtype");
    known.push_back(parameter.name + ".dtype");
  }
  for (const Declaration::Parameter& parameter : kernel_.declaration().parameters)
    known.push_back(parameter.name + (parameter.access == Access::scalar ? "" : ".dense"));
  throw UserError(fmt::format("{} takes no {}; it takes {}, and schedule keys go in --schedule", family.name,
                              in_quotes(given_.begin()->first), fmt::join(known, ", ")));
}

Operands Problem::allocate(const std::shared_ptr<Device>& device, std::uint64_t seed) const {
  Operands operands{.arguments = layout_};
  for (std::size_t i = 0; i < layout_.size(); ++i) {
    const Declaration::Parameter& parameter = kernel_.declaration().parameters[i];
    if (parameter.access == Access::scalar) continue;
    Tensor& tensor = operands.arguments[i].tensor;
    const auto file = files_.find(parameter.name);
    const bool random = parameter.access != Access::out && file == files_.end();
    const auto make = [&, shape = Shape{tensor.count()}, own_seed = (seed * max_arguments) + i] {
      if (!random) return Array(tensor.dtype, shape, device);
      if (parameter.example) {
        const Array array(tensor.dtype, shape, device);
        array.upload(
            [&](const Coordinates& at) { return parameter.example(sizes_, tensor.position(at[0])); });
        return array;
      }
      const auto& range = parameter.range;
      return range ? Array::between(tensor.dtype, shape, range->first, range->second, own_seed, device)
                   : Array::random(tensor.dtype, shape, own_seed, device);
    };
    tensor.data = operands.arrays.emplace_back(make()).tensor().data;
    if (file == files_.end() || tensor.count() == 0) continue;
    try {
      device->copy(tensor.data, file->second.to(tensor.dtype).data(), tensor.extent());
    } catch (const UserError& error) {
      throw UserError(fmt::format("the file of {}: {}", parameter.name, error.what()));
    }
  }
  return operands;
}

std::string Problem::str() const {
  std::vector<std::string> tensors;
  for (std::size_t i = 0; i < layout_.size(); ++i) {
    if (layout_[i].kind == Argument::Kind::tensor)
      tensors.push_back(
          fmt::format("{}: {}", kernel_.declaration().parameters[i].name, layout_[i].tensor.str()));
  }
  return fmt::format("{}({})", kernel_.declaration().name, fmt::join(tensors, ", "));
}

std::map<std::string, std::string> parse_files(std::string_view option,
                                               const std::vector<std::string>& items) {
  std::map<std::string, std::string> files;
  for (const std::string& item : items) {
    const std::size_t equals = item.find('=');
    if (equals == 0 || equals == std::string::npos || equals + 1 == item.size())
      throw UserError(fmt::format("{} takes ARGUMENT=FILE.npy, not {}", option, in_quotes(item)));
    if (!files.try_emplace(item.substr(0, equals), item.substr(equals + 1)).second)
      throw UserError(fmt::format("{} names {} twice", option, in_quotes(item.substr(0, equals))));
  }
  return files;
}

}  // namespace kiln::cli
