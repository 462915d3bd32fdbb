#include "compiler/kernels/int4_gemm.cpp"

namespace kiln {
namespace {

double reference(int group, const Element& element) {
  const HostArray& a = element.tensors[0];
  const std::int64_t n = element.at[1];
  double sum = 0;
  for (std::int64_t k = 0; k < a.size(1); ++k) {
    const auto byte = static_cast<int>(element.tensors[1](k / 2, n));
    const int level = (k % 2 == 0 ? byte % 16 : byte / 16) - 8;
    sum +=
        a(element.at[0], k) * ((level * element.tensors[2](k / group, n)) + element.tensors[3](k / group, n));
  }
  return sum;
}

Kernel make(const Settings& settings) {
  const std::string groups = "[k/" + settings["group"] + ",n]";
  const int group = std::stoi(settings["group"]);
  Declaration declaration("int4_gemm(a[m,k], w[k/2,n], scale" + groups + ", zero" + groups + ", c[m,n])");
  declaration.set_types(settings.type("dtype"), {"c"});
  declaration["w"].dtype = uint8;
  declaration["w"].dense = -2;
  declaration["w"].range = {0, 255};
  declaration.reference = [=](const Element& element) { return reference(group, element); };
  declaration.flops = [](const Sizes& sizes) { return 2.0 * sizes.at("m") * sizes.at("n") * sizes.at("k"); };
  return jit([=](In a, In w, In scale, In zero, Out c) { multiply_int4(group, a, w, scale, zero, c); },
             declaration);
}

const bool registered = register_stock({
    .name = "int4_gemm",
    .summary =
        "c = a ((w - 8) scale + zero), for 4-bit weights w with a scale and a zero for each group along k",
    .options = {{"dtype", {"bf16", "fp16"}}, {"group", {"128", "16", "32", "64", "256"}}},
    .sizes = {{"m", 16}, {"n", 256}, {"k", 512}},
    .make = make,
});

}  // namespace
}  // namespace kiln
