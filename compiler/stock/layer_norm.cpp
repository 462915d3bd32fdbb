#include "compiler/kernels/layer_norm.cpp"

#include <cmath>

namespace kiln {
namespace {

double reference(const Element& element) {
  const HostArray& x = element.tensors[0];
  const Argument& eps = element.arguments[4];
  const std::int64_t row = element.at[0];
  const std::int64_t column = element.at[1];
  const auto count = static_cast<double>(x.size(1));
  double mean = 0;
  for (std::int64_t n = 0; n < x.size(1); ++n) mean += x(row, n) / count;
  double variance = eps.kind == Argument::Kind::real ? eps.real : static_cast<double>(eps.integer);
  for (std::int64_t n = 0; n < x.size(1); ++n) variance += std::pow(x(row, n) - mean, 2) / count;
  return (x[element.at] - mean) / std::sqrt(variance) * element.tensors[1](column) +
         element.tensors[2](column);
}

Kernel make(const Settings& settings) {
  Declaration declaration("layer_norm(x[rows,cols], w[cols], bias[cols], y[rows,cols], eps=1e-5)");
  declaration.set_types(settings.type("dtype"), {"y"});
  declaration.reference = reference;
  return jit(layer_norm, declaration);
}

const bool registered = register_stock({
    .name = "layer_norm",
    .summary = "y = w (x - the row's mean) / sqrt(its variance + eps) + bias, computed in fp32",
    .options = {Family::dtype_option()},
    .sizes = {{"rows", 256}, {"cols", 1024}},
    .make = make,
});

}  // namespace
}  // namespace kiln
