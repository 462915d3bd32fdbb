#include "compiler/kernels/swiglu.cpp"

#include <cmath>

namespace kiln {
namespace {

double reference(const Element& element) {
  const HostArray& a = element.tensors[0];
  double gated = 0;
  double linear = 0;
  for (std::int64_t k = 0; k < a.size(1); ++k) {
    gated += a(element.at[0], k) * element.tensors[1](k, element.at[1]);
    linear += a(element.at[0], k) * element.tensors[2](k, element.at[1]);
  }
  return gated / (1 + std::exp(-gated)) * linear;
}

Kernel make(const Settings& settings) {
  Declaration declaration("swiglu(a[m,k], gate[k,n], up[k,n], c[m,n])");
  declaration.set_types(settings.type("dtype"), {"c"});
  declaration["gate"].dense = declaration["up"].dense = -2;
  declaration.reference = reference;
  declaration.flops = [](const Sizes& sizes) { return 4.0 * sizes.at("m") * sizes.at("n") * sizes.at("k"); };
  return jit(swiglu, declaration);
}

const bool registered = register_stock({
    .name = "swiglu",
    .summary = "c = silu(a gate) * (a up), in one pass over a",
    .options = {Family::dtype_option()},
    .sizes = {{"m", 256}, {"n", 256}, {"k", 256}},
    .make = make,
});

}  // namespace
}  // namespace kiln
