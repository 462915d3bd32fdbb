// What a `Graph` refers to: nodes that were built in C++, or an ONNX model.
#pragma once

#include "compiler/graph/evaluate.h"
#include "kiln/graph.h"

namespace kiln::graph {

/// A graph has at most this many nodes.
inline constexpr std::size_t most_nodes = 1'000'000;

class Source {
 public:
  virtual ~Source() = default;

  /// The nodes for inputs of these shapes, which fit `inputs`. `values` has those that give a shape. With
  /// `any_size`, the nodes will also serve other sizes, so no list of indices is taken at its face value.
  [[nodiscard]] virtual Listing specialize(std::span<const Shape> shapes,
                                           const std::map<int, HostTensor>& values, bool any_size) const = 0;

  /// Whether no node can be added any more.
  [[nodiscard]] virtual bool is_final() const { return true; }

  /// A copy in which these of `optional_inputs` are the last of `inputs`. Null if it can have none.
  [[nodiscard]] virtual std::shared_ptr<Source> with_inputs(const std::vector<Port>& /*ports*/) const {
    return {};
  }

  std::vector<Port> inputs;
  std::vector<Port> optional_inputs;
  std::vector<Port> outputs;
  std::vector<std::filesystem::path> files;
};

/// Throws `UserError`.
std::shared_ptr<Source> read_onnx(const std::filesystem::path& path, const CustomOperators& operators);

}  // namespace kiln::graph
