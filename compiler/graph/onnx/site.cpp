// A node's inputs and attributes.
#include <algorithm>

#include "compiler/graph/onnx/operators.h"

namespace kiln::graph {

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
    default: return std::nullopt;
  }
}

Value Site::operator[](std::size_t input) const {
  if (!has(input)) builder.refuse("it lacks input {}", input);
  return *inputs[input];
}

std::vector<Number> Site::numbers(std::size_t input) const {
  constexpr std::int64_t most = 1 << 20;
  const Value value = (*this)[input];
  if (count_of(value.shape()) > most)
    builder.refuse("input {} is {}, which is too long for a list of sizes", input, type_of(value));
  const int node = Builder::index_of(value);
  try {
    if (Builder::node_of(value).constant) return evaluate(Builder::node_of(value), {}).values();
    return evaluate(builder.listing, {&node, 1}, shape_inputs)[0].values();
  } catch (const UserError& error) {
    builder.refuse("{}", error.what());
  }
}

Number Site::number(std::size_t input) const {
  const std::vector<Number> all = numbers(input);
  if (all.size() != 1) builder.refuse("input {} must be a scalar, not {}", input, type_of((*this)[input]));
  return all[0];
}

Shape Site::integers(std::size_t input) const {
  if (is_float((*this)[input].dtype()))
    builder.refuse("input {} must hold integers, not {}", input, type_of((*this)[input]));
  const std::vector<Number> all = numbers(input);
  return {all.begin(), all.end()};
}

const onnx::AttributeProto* Site::attribute(std::string_view name) const {
  for (const onnx::AttributeProto& attribute : node.attribute())
    if (attribute.name() == name) return &attribute;
  return nullptr;
}

std::int64_t Site::integer(std::string_view name, std::optional<std::int64_t> otherwise) const {
  const auto* found = attribute(name);
  if (found ? found->type() != onnx::AttributeProto::INT : !otherwise)
    builder.refuse("it needs an integer for the attribute {}", name);
  return found ? found->i() : *otherwise;
}

double Site::real(std::string_view name, double otherwise) const {
  const auto* found = attribute(name);
  if (found && found->type() != onnx::AttributeProto::FLOAT)
    builder.refuse("it needs a float for the attribute {}", name);
  return found ? found->f() : otherwise;
}

std::optional<Shape> Site::list(std::string_view name, std::size_t input) const {
  const auto* found = attribute(name);
  if (found && found->type() != onnx::AttributeProto::INTS)
    builder.refuse("it needs a list of integers for the attribute {}", name);
  const Shape all = found        ? Shape(found->ints().begin(), found->ints().end())
                    : has(input) ? integers(input)
                                 : Shape();
  return all.empty() ? std::nullopt : std::optional(all);
}

int Site::axis(std::int64_t otherwise) const {
  return static_cast<int>(builder.resolve(integer("axis", otherwise), (*this)[0].rank()));
}

}  // namespace kiln::graph
