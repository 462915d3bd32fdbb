#pragma once

#include <onnx.pb.h>

#include <filesystem>

#include "compiler/graph/listing.h"

namespace kiln::graph {

/// Takes the elements out of `tensor`, or reads them from its file beside `model`. Throws `UserError`.
ConstantPointer read_tensor(onnx::TensorProto& tensor, const std::filesystem::path& model);

/// Such as "UINT16".
std::string onnx_type_name(std::int64_t type);

}  // namespace kiln::graph
