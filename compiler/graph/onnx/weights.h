#pragma once

#include <filesystem>

#include "compiler/graph/listing.h"

namespace onnx {
class TensorProto;
}

namespace kiln::graph {

// Types of `onnx::TensorProto` that are newer than some copies of onnx.proto.
inline constexpr int onnx_e4m3 = 17;
inline constexpr int onnx_e5m2 = 19;
inline constexpr int onnx_uint4 = 21;
inline constexpr int onnx_int4 = 22;

/// Kiln holds each integer of 4 bits in a byte.
constexpr bool is_nibble_type(std::int64_t type) { return type == onnx_uint4 || type == onnx_int4; }

/// Kiln's type for one of `onnx::TensorProto::DataType`.
std::optional<DType> dtype_from_onnx(std::int64_t type);

/// Takes the elements out of `tensor`, or reads them from its own file. That lies beside the model's, which
/// is the first of `files`, and is added to them. Throws `UserError`.
ConstantPointer read_tensor(onnx::TensorProto& tensor, std::vector<std::filesystem::path>& files);

/// Such as "UINT16".
std::string onnx_type_name(std::int64_t type);

}  // namespace kiln::graph
