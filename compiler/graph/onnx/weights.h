#pragma once

#include <onnx.pb.h>

#include <filesystem>

#include "compiler/graph/listing.h"

namespace kiln::graph {

/// Takes the elements out of `tensor`, or reads them from its own file. That lies beside the model's, which
/// is the first of `files`, and is added to them. Throws `UserError`.
ConstantPointer read_tensor(onnx::TensorProto& tensor, std::vector<std::filesystem::path>& files);

/// Such as "UINT16".
std::string onnx_type_name(std::int64_t type);

}  // namespace kiln::graph
