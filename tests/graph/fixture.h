// A graph under test, with inputs for it.
#pragma once

#include "kiln/graph.h"
#include "tests/fixtures.h"

namespace kiln::test {

using graph::Value;

struct GraphFixture {
  Value input(const Shape& shape, DType dtype = fp32) {
    const std::string name = "x" + std::to_string(tensors.size());
    const Array array =
        is_float(dtype) ? Array::random(dtype, shape, ++seed) : Array::integers(dtype, shape, 3, ++seed);
    tensors.push_back(inputs.emplace(name, array).first->second.tensor());
    return model.input(name, dtype, shape);
  }

  Value weight(const Shape& shape, DType dtype = fp32) {
    return model.constant(Array::random(dtype, shape, ++seed).download().tensor());
  }

  void output(const std::vector<Value>& values) {
    for (const Value& value : values) model.output("y" + std::to_string(model.outputs().size()), value);
  }

  /// Launches are not joined here, since their number would then hide a fusion that is missing.
  graph::Plan verify(graph::Options options = {}, double tolerance = 1e-5) {
    options.join = false;
    return verify_with(options, tolerance);
  }

  /// Runs the graph, and holds each output against the host's.
  graph::Plan verify_with(const graph::Options& options, double tolerance) {
    const graph::Model compiled(model, options);
    graph::Plan plan = compiled.plan(tensors);
    INFO(plan.explain());
    results = compiled(inputs);
    const std::vector<HostArray> expected = plan.reference(tensors);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const Comparison comparison = compare(
          results.at(plan.outputs()[i].name).download(),
          [&](const Coordinates& at) { return expected[i][at]; }, tolerance);
      INFO(plan.outputs()[i].str() << ": " << comparison);
      CHECK(comparison);
    }
    return plan;
  }

  graph::Graph model;
  std::map<std::string, Array> inputs;
  std::vector<Tensor> tensors;
  std::map<std::string, Array> results;
  std::uint64_t seed = 0;
};

}  // namespace kiln::test
