#include "compiler/graph/onnx/weights.h"

#include <onnx.pb.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "compiler/graph/builder.h"
#include "compiler/graph/constant.h"
#include "runtime/files.h"
#include "runtime/text.h"

namespace kiln::graph {
namespace {

namespace fs = std::filesystem;

bool lies_in(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// A link may lead to the folder in which the model's file really is, as those of a download cache do.
fs::path resolve(const std::string& location, const fs::path& model) {
  const fs::path relative = fs::path(location).lexically_normal();
  const auto leaves = [&] {
    return UserError(fmt::format("its file {} leaves the model's folder", in_quotes(location)));
  };
  if (relative.is_absolute() || location.find('\0') != std::string::npos ||
      std::ranges::count(relative, "..") > 0)
    throw leaves();
  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(model).parent_path(), error);
  const fs::path real_folder = fs::canonical(model, error).parent_path();
  fs::path file = fs::canonical(folder / relative, error);
  if (error)
    throw UserError(fmt::format("cannot read its file {}: {}", in_quotes(location), error.message()));
  if (!lies_in(file, folder) && (real_folder.empty() || !lies_in(file, real_folder))) throw leaves();
  if (!fs::is_regular_file(file, error))
    throw UserError(fmt::format("its file {} is no plain file", in_quotes(location)));
  return file;
}

HostTensor read_external(const onnx::TensorProto& tensor, DType dtype, const Shape& shape,
                         std::vector<fs::path>& files) {
  const std::int64_t bytes = count_of(shape) * size_of(dtype);
  std::string location;
  std::optional<std::int64_t> offset = 0;
  std::optional<std::int64_t> length = bytes;
  for (const auto& entry : tensor.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = parse_integer(entry.value());
    if (entry.key() == "length") length = parse_integer(entry.value());
  }
  const fs::path file = resolve(location, files.front());
  if (file != files.back()) files.push_back(file);
  if (!offset || *offset < 0 || length != bytes)
    throw UserError(fmt::format("its offset or its length is wrong: it has {} bytes", bytes));
  std::error_code error;
  const auto size = static_cast<std::int64_t>(fs::file_size(file, error));
  if (size - bytes < *offset) {
    throw UserError(fmt::format("its file {} is truncated: it has {} bytes, and {} are needed from {} on",
                                in_quotes(location), size, bytes, *offset));
  }
  HostTensor value = HostTensor::make(dtype, shape);
  std::ifstream stream(file, std::ios::binary);
  if (!stream.seekg(*offset).read(reinterpret_cast<char*>(value.memory.get()), bytes))
    throw UserError(fmt::format("cannot read its file {}", in_quotes(location)));
  return value;
}

/// Narrow types lie in the low bytes of a wider field.
template <class Field>
HostTensor read_field(const Field& field, DType dtype, const Shape& shape) {
  if (field.size() != count_of(shape))
    throw UserError(fmt::format("it has {} elements, and its shape needs {}", field.size(), count_of(shape)));
  HostTensor value = HostTensor::make(dtype, shape);
  for (int i = 0; i < field.size(); ++i)
    std::memcpy(value.memory.get() + std::int64_t{i} * size_of(dtype), &field[i], size_of(dtype));
  return value;
}

HostTensor read_as(onnx::TensorProto& tensor, DType dtype, const Shape& shape, std::vector<fs::path>& files) {
  if (tensor.data_location() == onnx::TensorProto::EXTERNAL)
    return read_external(tensor, dtype, shape, files);
  if (tensor.has_raw_data()) {
    const std::shared_ptr<std::string> raw(tensor.release_raw_data());
    HostTensor value{dtype, View::row_major(shape), {raw, reinterpret_cast<std::byte*>(raw->data())}};
    if (raw->size() != value.bytes())
      throw UserError(fmt::format("it has {} bytes, and its shape needs {}", raw->size(), value.bytes()));
    return value;
  }
  if (dtype == fp32) return read_field(tensor.float_data(), dtype, shape);
  if (dtype == fp64) return read_field(tensor.double_data(), dtype, shape);
  return dtype == int64 ? read_field(tensor.int64_data(), dtype, shape)
                        : read_field(tensor.int32_data(), dtype, shape);
}

HostTensor read(onnx::TensorProto& tensor, std::vector<fs::path>& files) {
  const DType dtype = dtype_from_onnx(tensor.data_type()).value();
  const Shape shape(tensor.dims().begin(), tensor.dims().end());
  Builder checker;
  checker.origin = "its shape";
  checker.check(shape);
  if (!is_nibble_type(tensor.data_type())) return read_as(tensor, dtype, shape, files);
  const std::int64_t count = count_of(shape);
  const HostTensor pairs = read_as(tensor, uint8, {(count + 1) / 2}, files);
  HostTensor value = HostTensor::make(dtype, shape);
  const int sign = dtype == int8 ? 8 : 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const int nibble = std::to_integer<int>(pairs.memory.get()[i / 2]) >> (i % 2 * 4) & 15;
    value.memory.get()[i] = static_cast<std::byte>((nibble ^ sign) - sign);
  }
  return value;
}

}  // namespace

std::optional<DType> dtype_from_onnx(std::int64_t type) {
  switch (type) {
    case onnx::TensorProto::FLOAT: return fp32;
    case onnx::TensorProto::FLOAT16: return fp16;
    case onnx::TensorProto::BFLOAT16: return bf16;
    case onnx::TensorProto::DOUBLE: return fp64;
    case onnx::TensorProto::INT8: return int8;
    case onnx::TensorProto::UINT8: return uint8;
    case onnx::TensorProto::INT32: return int32;
    case onnx::TensorProto::INT64: return int64;
    case onnx::TensorProto::BOOL: return boolean;
    case onnx_e4m3: return e4m3;
    case onnx_e5m2: return e5m2;
    case onnx_uint4: return uint8;
    case onnx_int4: return int8;
    default: return std::nullopt;
  }
}

ConstantPointer read_tensor(onnx::TensorProto& tensor, std::vector<fs::path>& files) {
  try {
    return Constant::of(read(tensor, files));
  } catch (const UserError& error) {
    throw UserError(fmt::format("the tensor {}: {}", in_quotes(tensor.name()), error.what()));
  }
}

std::string onnx_type_name(std::int64_t type) {
  constexpr std::array<std::string_view, 10> newer{
      "FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ", "UINT4",
      "INT4",         "FLOAT4E2M1",     "FLOAT8E8M0", "UINT2",          "INT2"};
  if (type >= onnx_e4m3 && type - onnx_e4m3 < std::ssize(newer)) return std::string(newer[type - onnx_e4m3]);
  const bool known =
      type == static_cast<int>(type) && onnx::TensorProto::DataType_IsValid(static_cast<int>(type));
  return known ? onnx::TensorProto::DataType_Name(static_cast<onnx::TensorProto::DataType>(type))
               : fmt::format("number {}", type);
}

}  // namespace kiln::graph
