#include "compiler/kernels/conv2d.cpp"

#include <charconv>
#include <memory>

namespace kiln {
namespace {

double reference(const Window2d& window, const Element& element) {
  const HostArray& x = element.tensors[0];
  const HostArray& weight = element.tensors[1];
  const auto pixel = [&](int side, std::int64_t tap) {
    return (element.at[1 + side] * window.stride[side]) - window.padding[side] +
           (tap * window.dilation[side]);
  };
  double sum = 0;
  for (std::int64_t r = 0; r < weight.size(1); ++r) {
    for (std::int64_t s = 0; s < weight.size(2); ++s) {
      const std::int64_t h = pixel(0, r);
      const std::int64_t w = pixel(1, s);
      if (h < 0 || h >= x.size(1) || w < 0 || w >= x.size(2)) continue;
      for (std::int64_t c = 0; c < x.size(3); ++c)
        sum += x[{element.at[0], h, w, c}] * weight[{element.at[3], r, s, c}];
    }
  }
  return sum;
}

/// Reads "2", or "2x1" for rows and columns that differ.
std::array<int, 2> parse_sides(const Settings& settings, const std::string& option, int least) {
  const std::string_view text = settings[option];
  const std::size_t cross = text.find('x');
  const auto side = [&](std::string_view part) {
    int number = -1;
    const char* const end = std::to_address(part.end());
    if (std::from_chars(std::to_address(part.begin()), end, number).ptr != end || number < least) {
      throw UserError("conv2d: " + option + " takes a whole number from " + std::to_string(least) +
                      ", or two as in 2x1");
    }
    return number;
  };
  return {side(text.substr(0, cross)), side(cross == std::string_view::npos ? text : text.substr(cross + 1))};
}

Kernel make(const Settings& settings) {
  const Window2d window{.stride = parse_sides(settings, "stride", 1),
                        .padding = parse_sides(settings, "padding", 0),
                        .dilation = parse_sides(settings, "dilation", 1)};
  Declaration declaration("conv2d(x[n,h,w,c], weight[k,r,s,c], y[n,p,q,k])");
  declaration.set_types(settings.type("dtype"), {"y"});
  declaration.derived_sizes = [=](const Sizes& sizes) {
    const auto places = [&](int side, std::int64_t image, std::int64_t filter) {
      const std::int64_t room = image + (2LL * window.padding[side]) - ((filter - 1) * window.dilation[side]);
      return room > 0 ? ((room - 1) / window.stride[side]) + 1 : 0;
    };
    return Sizes{{"p", places(0, sizes.at("h"), sizes.at("r"))},
                 {"q", places(1, sizes.at("w"), sizes.at("s"))}};
  };
  declaration.reference = [=](const Element& element) { return reference(window, element); };
  declaration.flops = [](const Sizes& sizes) {
    double flops = 2;
    for (const char* size : {"n", "p", "q", "k", "r", "s", "c"}) flops *= static_cast<double>(sizes.at(size));
    return flops;
  };
  return jit([=](In x, In weight, Out y) { convolve(window, x, weight, y); }, declaration);
}

const bool registered = register_stock({
    .name = "conv2d",
    .summary = "y = x convolved with k filters of r x s pixels, channels last; summed in fp32",
    .options = {Family::dtype_option(), {"stride", {"1"}}, {"padding", {"0"}}, {"dilation", {"1"}}},
    .sizes = {{"n", 2}, {"h", 14}, {"w", 14}, {"c", 64}, {"k", 64}, {"r", 3}, {"s", 3}},
    .make = make,
});

}  // namespace
}  // namespace kiln
