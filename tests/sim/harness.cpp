#include "tests/sim/harness.h"

#include <fmt/core.h>

#include <cmath>
#include <map>
#include <random>

#include "compiler/jit/nvrtc.h"
#include "kiln/numbers.h"
#include "runtime/files.h"

namespace kiln::test {
namespace {

std::vector<float> small_integers(int count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random() % 7) - 3;
  return values;
}

std::vector<std::byte> stored_as(DType type, const std::vector<float>& values) {
  std::vector<std::byte> bytes(values.size() * size_of(type));
  for (std::size_t i = 0; i < values.size(); ++i) store_number(type, &bytes[i * size_of(type)], values[i]);
  return bytes;
}

}  // namespace

Arguments& Arguments::allow(const MemoryRange& range) {
  memory_.push_back(range);
  return *this;
}

void Arguments::launch(Device& device, const Binary& binary, const LaunchShape& shape) {
  std::vector<void*> pointers;
  pointers.reserve(values_.size());
  for (TensorMap& value : values_) pointers.push_back(&value);
  const auto function = device.load(binary);
  function->launch(shape, pointers, memory_, nullptr);
  device.synchronize(nullptr);
}

const Binary& kernel_file(const std::string& name, const std::string& architecture,
                          const std::vector<std::string>& macros) {
  static std::map<std::string, Binary> compiled;
  nvrtc::Input input{
      .architecture = architecture, .entry = "kernel", .file = name, .options = {"-I" KILN_SIM_KERNELS}};
  std::string key = name + architecture;
  for (const std::string& macro : macros) key += input.options.emplace_back("-D" + macro);
  if (!compiled.contains(key)) {
    input.source = read_file(KILN_SIM_KERNELS "/" + name);
    compiled[key] = nvrtc::compile(input).binary;
  }
  return compiled[key];
}

Binary ptx_kernel(std::string_view body, std::string_view declarations) {
  return {.ptx = fmt::format(R"(.version 9.0
.target sm_100a
.address_size 64
{}
.entry kernel(.param .u64 out) {{
  .reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<16>, %t; .reg .b64 %d<8>, %out;
  ld.param.u64 %out, [out]; mov.u32 %t, %tid.x;
  {}
}}
)",
                             declarations, body)};
}

GemmProblem::GemmProblem(Device& device, DType operand_type, int rows, int columns, int depth, Order order)
    : m(rows),
      n(columns),
      k(depth),
      device_(device),
      type_(operand_type),
      b_order_(order),
      a_values_(small_integers(m * k, 1)),
      b_values_(small_integers(n * k, 2)),
      a(device, stored_as(type_, a_values_)),
      b(device, stored_as(type_, b_values_)),
      c(device, std::vector<float>(static_cast<std::size_t>(m) * n, NAN)) {}

TensorMap GemmProblem::map(char matrix, int box_rows, int box_columns, int swizzle_bytes) const {
  const std::map<char, std::tuple<void*, DType, int, int>> matrices = {
      {'a', {a.data(), type_, m, k}},
      {'b', {b.data(), type_, b_order_ == Order::k_major ? n : k, b_order_ == Order::k_major ? k : n}},
      {'c', {c.data(), fp32, m, n}}};
  const auto [base, type, rows, columns] = matrices.at(matrix);
  const auto width = static_cast<std::uint64_t>(columns);
  TensorMap result{};
  device_.encode({.base = base,
                  .dtype = type,
                  .rank = 2,
                  .sizes = {width, static_cast<std::uint64_t>(rows)},
                  .stride_bytes = {0, width * size_of(type)},
                  .box = {static_cast<std::uint32_t>(box_columns), static_cast<std::uint32_t>(box_rows)},
                  .swizzle_bytes = swizzle_bytes},
                 result);
  return result;
}

Arguments GemmProblem::arguments() const {
  return Arguments().allow(a.range("a", false)).allow(b.range("b", false)).allow(c.range("c", true));
}

int GemmProblem::wrong_elements() const {
  const std::vector<float> result = c.read<float>();
  const std::size_t k_step = b_order_ == Order::k_major ? 1 : n;
  const std::size_t n_step = b_order_ == Order::k_major ? k : 1;
  int wrong = 0;
  for (std::size_t index = 0; index < result.size(); ++index) {
    const float* row = &a_values_[index / n * k];
    const float* column = &b_values_[index % n * n_step];
    float sum = 0;
    for (int i = 0; i < k; ++i) sum += row[i] * column[i * k_step];
    wrong += result[index] == sum ? 0 : 1;
  }
  return wrong;
}

}  // namespace kiln::test
