#include "compiler/kernels/rms_norm.cpp"

#include <cmath>

#include "compiler/stock/options.h"

namespace kiln {
namespace {

double reference(const Element& element) {
  const HostArray& x = element.tensors[0];
  const HostArray& w = element.tensors[1];
  double squares = 0;
  for (std::int64_t n = 0; n < x.size(1); ++n) squares += std::pow(x(element.at[0], n), 2);
  const double padding = number_of(element.arguments[3]);
  return x[element.at] / std::sqrt(squares / static_cast<double>(x.size(1)) + padding) * w(element.at[1]);
}

Kernel make(const Settings& settings) {
  Declaration declaration("rms_norm(x[rows,cols], w[cols], y[rows,cols], eps=1e-6)");
  declaration.set_types(settings.type("dtype"), {"y"});
  declaration.reference = reference;
  return jit(rms_norm, declaration);
}

const bool registered = register_stock({
    .name = "rms_norm",
    .summary = "y = w x / sqrt(mean of the row's squares + eps), computed in fp32",
    .options = {Family::dtype_option()},
    .sizes = {{"rows", 256}, {"cols", 1024}},
    .make = make,
});

}  // namespace
}  // namespace kiln
