// conv2d, and the primitives that it is made of: im2col, flattened views and flattened loops.
#include "tests/kernels/rig.h"

namespace kiln::test {
namespace {

struct Layer {
  Shape images;
  Shape filters;
  Window2d window;
  std::string schedule;
  DType dtype = bf16;
  Placement placement;

  [[nodiscard]] Kernel kernel() const {
    return stock("conv2d", fmt::format("dtype={} stride={} padding={} dilation={}", name_of(dtype),
                                       fmt::join(window.stride, "x"), fmt::join(window.padding, "x"),
                                       fmt::join(window.dilation, "x")))
        .with(schedule);
  }
  [[nodiscard]] Shape output() const {
    const Sizes sizes = kernel().declaration().derived_sizes(
        {{"h", images[1]}, {"w", images[2]}, {"r", filters[1]}, {"s", filters[2]}});
    return {images[0], sizes.at("p"), sizes.at("q"), filters[0]};
  }
};

/// A matrix with a row for each pixel, as images.
Array as_images(const Array& pixels, const Shape& sizes) {
  const std::int64_t pitch = pixels.tensor().strides[0];
  return pixels.view(Tensor::strided(pixels.tensor().data, pixels.tensor().dtype, sizes,
                                     {sizes[1] * sizes[2] * pitch, sizes[2] * pitch, pitch, 1}));
}

std::string conv_fault(Rig& rig, const Layer& layer) {
  const Guarded x = rig.input(layer.dtype, layer.images, layer.placement);
  const Guarded weight = rig.input(layer.dtype, layer.filters);
  const Shape sizes = layer.output();
  const Guarded y =
      rig.output(layer.dtype == tf32 ? fp32 : layer.dtype, {sizes[0] * sizes[1] * sizes[2], sizes[3]});
  const Kernel kernel = layer.kernel();
  const std::array inputs{x.download(), weight.download()};
  const auto expected = [&](const Coordinates& at) {
    const Coordinates pixel{at[0] / sizes[2] / sizes[1], at[0] / sizes[2] % sizes[1], at[0] % sizes[2],
                            at[1]};
    return kernel.declaration().reference({.tensors = inputs, .output = 2, .at = pixel});
  };
  const std::string fault = fault_of([&] { kernel(x, weight, as_images(y, sizes)); }, y, expected);
  return fault.empty() ? fault
                       : fmt::format("{} by {} with \"{}\": {}", x.tensor().str(), weight.tensor().str(),
                                     layer.schedule, fault);
}

TEST_CASE("conv2d gives the sums of a small image, as worked out on paper") {
  const Array x = Array::from(fp32, {1, 3, 3, 1}, {1, 2, 3, 4, 5, 6, 7, 8, 9});
  const Array weight = Array::from(fp32, {1, 2, 2, 1}, {1, 10, 100, 1000});
  const Array y(fp32, {1, 2, 2, 1});
  stock("conv2d", "dtype=fp32 stride=2 padding=1")(x, weight, y);
  CHECK(y.download().values() == std::vector<double>{1000, 3200, 7040, 9865});
}

TEST_CASE("conv2d is exact for any stride, padding and dilation") {
  const std::vector<Layer> layers{
      {{3, 9, 7, 72}, {40, 3, 3, 72}, {.padding = {1, 1}}},
      {{2, 13, 12, 16}, {24, 3, 2, 16}, {.stride = {2, 3}, .padding = {2, 0}, .dilation = {1, 3}}},
      {{5, 4, 5, 32}, {16, 1, 1, 32}, {.stride = {2, 1}, .padding = {0, 2}}, "", fp16},
      {{2, 8, 8, 8}, {8, 2, 2, 8}, {.stride = {2, 2}}, "", tf32},
      // TMA takes none of these: three channels, a long stride, and channels that are not last.
      {{2, 11, 11, 3}, {16, 5, 5, 3}, {.stride = {2, 2}, .padding = {2, 2}}, "", bf16, {.skew = 3}},
      {{2, 20, 20, 16}, {8, 2, 2, 16}, {.stride = {9, 1}}},
      {{2, 6, 6, 16}, {8, 3, 3, 16}, {.padding = {1, 1}}, "", bf16, {.dense = 2}}};
  on_each(generations(), [&](Rig& rig) {
    check_in_parallel(layers.size(), [&](std::size_t i) {
      Rig own = rig;
      return conv_fault(own, layers[i]);
    });
  });
}

TEST_CASE("conv2d is exact under clusters, pairs and splits that cut between taps") {
  on_each({Target::sm_90a, Target::sm_110a}, [](Rig& rig) {
    std::vector<std::string> schedules{"work=splitk:4 sms=4 tile=128x64x32"};
    if (rig.has_clusters()) {
      schedules.insert(schedules.end(),
                       {"tile=128x32x64 cluster=1x2", "tile=128x64x64 cluster=2x1 work=streamk",
                        "tile=48x128x32 swap=on specialize=off"});
    }
    if (rig.has_tcgen05()) schedules.emplace_back("pair=on");
    check_in_parallel(schedules.size(), [&](std::size_t i) {
      Rig own = rig;
      return conv_fault(
          own, {{3, 21, 17, 72}, {56, 2, 3, 72}, {.stride = {2, 2}, .padding = {1, 1}}, schedules[i]});
    });
  });
}

TEST_CASE("conv2d loads by TMA where there is one, and its taps share one loop") {
  const Kernel kernel = stock("conv2d", "padding=1");
  const Array x(bf16, {2, 14, 14, 64});
  const Array weight(bf16, {64, 3, 3, 64});
  const Array y(bf16, {2, 14, 14, 64});
  CHECK(kernel.source(Target::sm_90a, x, weight, y).find(".im2col") != std::string::npos);
  CHECK(kernel.source(Target::sm_80, x, weight, y).find("copy_async16") != std::string::npos);
  const std::string ir = kernel.ir("flatten-loops", Target::sm_90a, x, weight, y);
  CHECK(ir.find("scf.for") != std::string::npos);
  CHECK(ir.find("scf.for") == ir.rfind("scf.for"));
}

TEST_CASE("a few channels get a short block") {
  const Rig rig(Target::sm_90a, 0, 132);
  const Array x(bf16, {8, 64, 64, 16}, rig.device);
  const Array weight(bf16, {64, 3, 3, 16}, rig.device);
  const Array y(bf16, {8, 64, 64, 64}, rig.device);
  CHECK(stock("conv2d", "padding=1").candidates(x, weight, y).front().schedule.tile.back() == 16);
}

TEST_CASE("patches read the tensor's fill in the padding, as pooling needs") {
  const Kernel pool = jit([](In x, Out y) {
    const Out pixels = y.flatten(0, 2);
    for (auto [m, c] : tiles(pixels)) {
      const Patches patches =
          im2col(x.fill(-infinity), m, {.size = {2, 2}, .stride = {2, 2}, .padding = {1, 1}});
      pixels(m, c) = max(max(patches(0, 0, c), patches(0, 1, c)), max(patches(1, 0, c), patches(1, 1, c)));
    }
  });
  const Array y(fp32, {1, 2, 2, 1});
  pool(Array::from(fp32, {1, 3, 3, 1}, {-1, -2, -3, -4, -5, -6, -7, -8, -9}), y);
  CHECK(y.download().values() == std::vector<double>{-1, -2, -4, -5});
}

TEST_CASE("conv2d refuses an output of the wrong size or layout, and a window that does not fit") {
  const Array x(bf16, {1, 4, 4, 8});
  const Array weight(bf16, {8, 3, 3, 8});
  const Array y(bf16, {1, 2, 2, 8});
  CHECK_THROWS_WITH(stock("conv2d")(x, weight, Array(bf16, {1, 2, 3, 8})),
                    says("y needs a column for each place of the filter: 3 is not 2"));
  CHECK_THROWS_WITH(stock("conv2d")(x, weight, Array(bf16, {1, 2, 4, 8}).slice(2, 0, 2)),
                    says("dimension 1 of 'y' has stride 32, but needs 16"));
  CHECK_THROWS_WITH(stock("conv2d", "dilation=2")(x, weight, Array(bf16, {1, 0, 0, 8})),
                    says("the window is larger than the padded image"));
  CHECK_THROWS_WITH(stock("conv2d", "stride=2x0"), says("stride takes a whole number from 1"));
  CHECK_THROWS_WITH(stock("conv2d", "padding=99999")(x, weight, y), says("padding cannot be 99999x99999"));
}

}  // namespace
}  // namespace kiln::test
