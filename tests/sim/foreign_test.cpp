// PTX that Kiln did not write: the only guard against one misreading of the manual on both sides.
#include <cmath>
#include <numeric>
#include <random>
#include <sstream>

#include "kiln/numbers.h"
#include "runtime/files.h"
#include "tests/catch.h"
#include "tests/sim/harness.h"

namespace kiln::test {
namespace {

struct ForeignKernel {
  explicit ForeignKernel(const std::string& name)
      : binary{.ptx = read_file(KILN_FOREIGN_PTX "/" + name + ".ptx")},
        facts(read_file(KILN_FOREIGN_PTX "/" + name + ".txt")) {
    facts >> shape.block[0] >> shape.cluster[0] >> shape.shared_bytes;
  }

  /// Triton passes each tensor map with its sizes and strides.
  void add_map(Arguments& arguments, const GemmProblem& problem, char matrix, int rows, int columns) {
    int box_rows = 0;
    int box_columns = 0;
    int swizzle = 0;
    facts >> box_rows >> box_columns >> swizzle;
    arguments.add(problem.map(matrix, box_rows, box_columns, swizzle));
    arguments.add(rows).add(columns).add(std::int64_t{columns}).add(std::int64_t{1});
  }

  /// Triton appends two scratch pointers, which these kernels do not use.
  void launch(Device& device, Arguments arguments, int x, int y) {
    shape.grid = {x * shape.cluster[0], static_cast<std::uint32_t>(y), 1};
    arguments.add(nullptr).add(nullptr).launch(device, binary, shape);
  }

  Binary binary;
  std::istringstream facts;
  LaunchShape shape;
};

std::shared_ptr<Device> foreign_simulator(std::uint64_t seed) {
  SimulatorOptions options{
      .seed = seed, .foreign = true, .warn = [](const std::string& text) { UNSCOPED_INFO(text); }};
  options.device.sms = 4;
  return make_simulator(options);
}

int tiles(int size, int tile) { return (size + tile - 1) / tile; }

TEST_CASE("Triton's GEMMs on pointers are exact for each type and generation") {
  const std::string variant = GENERATE("bf16", "fp16", "tf32", "int8", "e4m3", "computed");
  const DType type = find_dtype(variant).value_or(bf16);
  const int capability = GENERATE(80, 90, 100);
  const std::uint64_t seed = GENERATE(0, 1);
  const std::string name =
      "gemm_" + variant + "_sm_" + std::to_string(type == e4m3 && capability == 80 ? 89 : capability);
  CAPTURE(name, seed);
  const auto device = foreign_simulator(seed);
  const GemmProblem problem(*device, type, 144, 176, 336,
                            type == fp16 ? GemmProblem::Order::n_major : GemmProblem::Order::k_major);
  Arguments arguments = problem.arguments();
  arguments.add(problem.a.data())
      .add(problem.b.data())
      .add(problem.c.data())
      .add(problem.m)
      .add(problem.n)
      .add(problem.k);
  CHECK_NOTHROW(ForeignKernel(name).launch(
      *device, arguments, tiles(problem.m, type == fp16 || type == tf32 ? 64 : 128), tiles(problem.n, 128)));
  CHECK(problem.wrong_elements() == 0);
}

TEST_CASE("Triton's GEMMs through TMA are exact, also with specialized warps and with two CTAs") {
  const std::string name =
      GENERATE("tma_sm_90", "tma_sm_100", "specialized_sm_100", "pair_128_sm_100", "pair_256_sm_100");
  const std::uint64_t seed = GENERATE(0, 1, 2);
  CAPTURE(name, seed);
  const auto device = foreign_simulator(seed);
  const GemmProblem problem(*device, bf16, 300, 200, 328);
  ForeignKernel kernel(name);
  Arguments arguments = problem.arguments();
  kernel.add_map(arguments, problem, 'a', problem.m, problem.k);
  kernel.add_map(arguments, problem, 'b', problem.n, problem.k);
  kernel.add_map(arguments, problem, 'c', problem.m, problem.n);
  CHECK(kernel.binary.ptx.find(name.starts_with("pair") ? "tcgen05.mma.cta_group::2"
                                                        : "cp.async.bulk.tensor") != std::string::npos);
  CHECK_NOTHROW(kernel.launch(*device, arguments.add(problem.k),
                              tiles(problem.m, name.starts_with("pair_256") ? 256 : 128),
                              tiles(problem.n, 128)));
  CHECK(problem.wrong_elements() == 0);
}

/// An operand of a block-scaled GEMM, with rows along K. Its numbers are such that every sum is exact.
struct ScaledOperand {
  static constexpr int row_bytes = 512;

  ScaledOperand(const std::string& format, int row_count, bool in_blocks, unsigned seed)
      : rows(row_count),
        pitch(row_bytes / (format == "mxfp8"   ? 32
                           : format == "mxfp4" ? 16
                                               : 8)) {
    std::mt19937 bits(seed);
    scales.resize(static_cast<std::size_t>(rows) * pitch);
    for (int row = 0; row < rows; ++row) {
      for (int block = 0; block < pitch; ++block) {
        const double scale = format == "nvfp4" ? 1 + bits() % 3 : 1 << bits() % 3;
        std::uint8_t& code = scales[in_blocks ? (row / 128 * (pitch / 4) + block / 4) * 512 + row % 32 * 16 +
                                                    row / 32 % 4 * 4 + block % 4
                                              : row * pitch + block];
        code = static_cast<std::uint8_t>(127 + std::ilogb(scale));
        if (format == "nvfp4") store_number(e4m3, &code, scale);
        for (int i = 0; i < row_bytes / pitch; ++i) add_byte(format == "mxfp8", bits() % 256, scale);
      }
    }
  }

  void add_byte(bool fp8, unsigned random, double scale) {
    bytes.push_back(random);
    if (fp8) {
      store_number(e4m3, &bytes.back(), random % 7 - 3.0);
      return values.push_back((random % 7 - 3.0) * scale);
    }
    for (const unsigned code : {random % 16, random / 16})
      values.push_back(std::array{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0}[code % 8] *
                       (code < 8 ? scale : -scale));
  }

  /// As Triton takes scales that go by TMA: each block of 512 bytes is two rows of a box.
  void add_map(Device& device, Arguments& arguments, const Buffer& buffer) const {
    const auto blocks = static_cast<std::uint32_t>(pitch / 4);
    const auto bands = static_cast<std::uint32_t>(rows / 128);
    TensorMap map{};
    device.encode({.base = buffer.data(),
                   .dtype = uint8,
                   .rank = 4,
                   .sizes = {256, 2, blocks, bands},
                   .stride_bytes = {0, 256, 512, std::uint64_t{blocks} * 512},
                   .box = {256, 2, blocks * 128 / row_bytes, bands}},
                  map);
    arguments.allow(buffer.range("scales", false)).add(map).add(bands).add(blocks).add(2).add(256);
    for (const std::int64_t stride : {pitch * 128, 512, 256, 1}) arguments.add(stride);
  }

  int rows;
  int pitch;
  std::vector<std::uint8_t> bytes;
  std::vector<std::uint8_t> scales;
  std::vector<double> values;
};

TEST_CASE("Triton's block-scaled GEMMs are exact, with scales from registers and by tcgen05.cp") {
  const std::string format = GENERATE("mxfp8", "mxfp4", "nvfp4");
  const int n = GENERATE(128, 256);
  const bool copied = n == 256;
  CAPTURE(format, n);
  ForeignKernel kernel(format + "_" + std::to_string(n) + "_sm_100");
  CHECK(contains(kernel.binary.ptx, ".block_scale."));
  CHECK(contains(kernel.binary.ptx, "tcgen05.cp") == copied);

  const auto device = foreign_simulator(n);
  const ScaledOperand a(format, 128, copied, 1);
  const ScaledOperand b(format, n, copied, 2);
  const Buffer left(*device, a.bytes);
  const Buffer right(*device, b.bytes);
  const Buffer left_scales(*device, a.scales);
  const Buffer right_scales(*device, b.scales);
  const Buffer output(*device, std::vector<float>(std::size_t{128} * n, NAN));
  Arguments arguments;
  arguments.add(left.range("a", false)).add(right.range("b", false));
  if (copied) {
    a.add_map(*device, arguments, left_scales);
    b.add_map(*device, arguments, right_scales);
  } else {
    arguments.add(left_scales.range("a_scales", false)).add(right_scales.range("b_scales", false));
  }
  kernel.launch(*device, arguments.add(output.range("c", true)).add(ScaledOperand::row_bytes), 1, 1);

  const std::vector<float> c = output.read<float>();
  const std::size_t depth = a.values.size() / 128;
  int wrong = 0;
  for (std::size_t i = 0; i < c.size(); ++i) {
    const double* row = &a.values[i / n * depth];
    wrong += c[i] == std::inner_product(row, row + depth, &b.values[i % n * depth], 0.0) ? 0 : 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE("Triton's softmax agrees with float64") {
  const std::string name = GENERATE("softmax_sm_80", "softmax_sm_90");
  constexpr int rows = 9;
  constexpr int columns = 781;
  std::vector<float> x(std::size_t{rows} * columns);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = 5 * std::sin(static_cast<float>(i * i % 1009));
  const auto device = foreign_simulator(3);
  const Buffer input(*device, x);
  const Buffer output(*device, std::vector<float>(x.size(), NAN));
  ForeignKernel(name).launch(
      *device, Arguments().add(input.range("x", false)).add(output.range("y", true)).add(columns), rows, 1);
  const std::vector<float> y = output.read<float>();
  int wrong = 0;
  for (std::size_t first = 0; first < x.size(); first += columns) {
    double sum = 0;
    for (int i = 0; i < columns; ++i) sum += std::exp(double{x[first + i]});
    for (int i = 0; i < columns; ++i)
      wrong += std::abs(y[first + i] * sum / std::exp(double{x[first + i]}) - 1) < 4e-6 ? 0 : 1;
  }
  CHECK(wrong == 0);
}

}  // namespace
}  // namespace kiln::test
