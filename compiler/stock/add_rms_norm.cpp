#include "compiler/kernels/add_rms_norm.cpp"

#include <cmath>

#include "compiler/stock/options.h"

namespace kiln {
namespace {

double reference(bool quantizes, const Element& element) {
  const HostArray &x = element.tensors[0], &residual = element.tensors[1], &w = element.tensors[2];
  const auto added = [&](std::int64_t n) { return x(element.at[0], n) + residual(element.at[0], n); };
  if (element.output == 1) return added(element.at[1]);
  double squares = 0;
  for (std::int64_t n = 0; n < x.size(1); ++n) squares += std::pow(added(n), 2);
  const double root =
      std::sqrt((squares / static_cast<double>(x.size(1))) + number_of(element.arguments.back()));
  const auto normed = [&](std::int64_t n) { return added(n) / root * w(n); };
  if (!quantizes) return normed(element.at[1]);
  const bool is_scale = element.output == 4;
  const std::int64_t first = (is_scale ? element.at[1] : element.at[1] / group) * group;
  double largest = 1e-10;
  for (std::int64_t n = first; n < std::min(first + group, x.size(1)); ++n)
    largest = std::max(std::abs(normed(n)), largest);
  if (is_scale) return largest / largest_e4m3;
  return normed(element.at[1]) / largest * largest_e4m3;
}

Kernel make(const Settings& settings) {
  const bool quantizes = settings["out_dtype"] == "e4m3";
  Declaration declaration(
      std::string("add_rms_norm(x[rows,cols], residual[rows,cols], w[cols], y[rows,cols], ") +
      (quantizes ? "scales[rows,cols/128], " : "") + "eps=1e-6)");
  declaration.set_types(settings.type("dtype"), {"residual", "y"});
  declaration.reference = [=](const Element& element) { return reference(quantizes, element); };
  if (!quantizes) return jit(add_rms_norm, declaration);
  declaration["y"].dtype = e4m3;
  declaration["scales"].dtype = fp32;
  return jit([](In x, InOut residual, In w, Out y, Out scales,
                const Scalar& eps) { add_and_norm(x, residual, w, y, &scales, eps); },
             declaration);
}

const bool registered = register_stock({
    .name = "add_rms_norm",
    .summary = "residual += x, and y = rms_norm of that; an fp8 y has a scale for each 128 columns",
    .options = {Family::dtype_option(), {"out_dtype", {"same", "e4m3"}}},
    .sizes = {{"rows", 64}, {"cols", 1024}},
    .make = make,
});

}  // namespace
}  // namespace kiln
