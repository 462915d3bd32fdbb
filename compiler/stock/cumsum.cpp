#include "compiler/kernels/cumsum.cpp"

namespace kiln {
namespace {

double reference(const Element& element) {
  double total = 0;
  for (std::int64_t n = 0; n <= element.at[1]; ++n) total += element.tensors[0](element.at[0], n);
  return total;
}

Kernel make(const Settings& settings) {
  Declaration declaration("cumsum(x[rows,cols], y[rows,cols])");
  declaration.set_types(settings.type("dtype"), {"y"});
  declaration.reference = reference;
  return jit(::cumsum, declaration);
}

const bool registered = register_stock({
    .name = "cumsum",
    .summary = "y = the inclusive sums along each row of x, added in fp32 or int32",
    .options = {{"dtype", {"bf16", "fp16", "fp32", "tf32", "int32"}}},
    .sizes = {{"rows", 256}, {"cols", 1024}},
    .make = make,
});

}  // namespace
}  // namespace kiln
