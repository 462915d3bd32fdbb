// Windows, indexing and kernels as nodes, from the builder. layers_test.py holds the same against ONNX
// Runtime.
#include <algorithm>

#include "kiln/graph_layers.h"
#include "kiln/kiln.h"
#include "kiln/stock.h"
#include "runtime/files.h"
#include "tests/graph/fixture.h"

namespace kiln::test {
namespace {

using graph::NewTensor;
using graph::Plan;

std::string source_of(const Plan& plan, std::size_t launch) {
  return plan.launches()[launch].kernel.source(Target::sm_90a, plan.launches()[launch].arguments);
}

TEST_CASE_METHOD(GraphFixture, "a residual block is one launch for each convolution, and loads by im2col") {
  const auto layer = [&](const Value& x, std::int64_t side, std::int64_t stride) {
    const graph::Window window{
        .stride = {stride, stride}, .before = {side / 2, side / 2}, .after = {side / 2, side / 2}};
    return conv(x, weight({32, x.size(1), side, side}, fp16) * 0.1, window, weight({32}, fp16));
  };
  const Value stem =
      max_pool(relu(layer(input({2, 3, 12, 12}, fp16), 3, 1)), {.size = {2, 2}, .stride = {2, 2}});
  const Value block = relu(layer(silu(layer(stem, 3, 2)), 3, 1) + layer(stem, 1, 2));
  output({block});
  const Plan plan = verify({}, 4e-3);
  // The first launch widens the image's three channels to whole vectors, and the third is the pool.
  REQUIRE(plan.launches().size() == 6);
  CHECK_THAT(plan.explain(), !says("-> fp32"));
  for (const std::size_t launch : {1, 3, 4, 5}) CHECK_THAT(source_of(plan, launch), says(".im2col"));
}

TEST_CASE_METHOD(GraphFixture, "sibling softmaxes are one launch, along any axis") {
  const auto [cut, along] = GENERATE(std::pair(0, 1), std::pair(1, 1), std::pair(1, 0));
  const Value x = input({12, 15});
  const std::int64_t length = x.size(cut) / 3;
  std::vector<Value> parts;
  for (const int i : {0, 1, 2}) parts.push_back(softmax(slice(x, cut, i * length, (i + 1) * length), along));
  output({graph::concat(parts, cut)});
  const std::string text = verify().explain();
  CHECK_THAT(text, says("reduce along") && says("launches: 1"));
}

TEST_CASE_METHOD(GraphFixture, "a product of tokens before a small batch keeps its tensor cores") {
  output({matmul(transpose(input({2, 70, 32}, fp16), {1, 0, 2}), weight({32, 48}, fp16)) +
          input({2, 48}, fp16)});
  CHECK_THAT(source_of(verify({}, 4e-3), 0), says("mma"));
}

TEST_CASE_METHOD(GraphFixture, "an image stays channels-last through concatenation, resizing and padding") {
  const Value x = conv(input({1, 3, 6, 6}), weight({8, 3, 1, 1}));
  const Value small = resize(average_pool(x, {.size = {2, 2}, .stride = {2, 2}}), {{2, 6}, {3, 6}});
  const Value both = pad(graph::concat({x, small}, 1), {0, 0, 1, 1}, {0, 0, 1, 1}, graph::Border::reflect);
  output({conv(both, weight({4, 16, 3, 3}))});
  CHECK_THAT(verify().explain(), !says("copy") && says("launches: 5"));
}

TEST_CASE_METHOD(GraphFixture, "with dtype, a convolution rounds its operands and a depthwise one does not") {
  const Value x = input({1, 8, 9});
  output({conv(conv(x, weight({8, 1, 3})), weight({4, 8, 2}))});
  const Plan plan = verify({.dtype = fp16}, 4e-3);
  CHECK_THAT(plan.explain(),
             says("conv fp32[1,8,9] by fp32") && says("conv fp16[1,8,7] by fp16") && says("launches: 2"));
}

TEST_CASE_METHOD(GraphFixture, "patches that do not overlap become the channels of a pointwise convolution") {
  const Value x = input({2, 3, 9, 8});
  const Value filter = weight({5, 3, 4, 4});
  output({conv(x, filter, {.stride = {4, 4}}), slice(slice(conv(x, filter), 2, 0, 6, 4), 3, 0, 5, 4)});
  CHECK_THAT(verify().explain(), says("conv fp32[2,48,2,2] by fp32[5,48,1,1]"));
  const HostArray plain = results.at("y1").download();
  CHECK(compare(results.at("y0").download(), [&](const Coordinates& at) { return plain[at]; }, 1e-5));
}

TEST_CASE_METHOD(GraphFixture,
                 "a group norm of a large image stores nothing of the image's size but its result") {
  output({silu(group_norm(input({1, 4, 64, 128}, fp16), 2, weight({4}, fp16), weight({4}, fp16)))});
  CHECK(verify({}, 2e-3).buffer_bytes() < 2048);
}

TEST_CASE_METHOD(GraphFixture, "a group norm of a channels-last image loads whole vectors") {
  const Value x = transpose(input({2, 6, 6, 32}, fp16), {0, 3, 1, 2});
  output({conv(group_norm(x, 2, weight({32}, fp16), weight({32}, fp16)), weight({16, 32, 1, 1}, fp16))});
  CHECK_THAT(source_of(verify({}, 4e-3), 0), says("load_whole<8>(x0"));
}

TEST_CASE_METHOD(GraphFixture, "a reshape that has to copy writes straight to where its result is wanted") {
  const Value windows = reshape(transpose(input({2, 3, 4, 5}), {0, 2, 1, 3}), {8, 15});
  output({GENERATE(false, true) ? transpose(windows, {1, 0}) : windows});
  const Plan plan = verify({}, 0);
  CHECK(plan.launches().size() == 1);
  CHECK(plan.buffer_bytes() == 0);
}

TEST_CASE_METHOD(GraphFixture, "an image of bytes is interpolated in floats, rounded and saturated") {
  const Value x = model.constant(uint8, {4}, {0, 0, 255, 255}) | (input({4}, uint8) & 0);
  output({resize(x, {{0, 8}}, {graph::Interpolation::cubic})});
  verify({}, 0);
  CHECK(results.at("y0").download().values() == std::vector<double>{0, 0, 0, 58, 197, 255, 255, 255});
}

TEST_CASE_METHOD(GraphFixture, "the best of a row longer than a tile can sort keep their order") {
  const bool largest = GENERATE(true, false);
  const auto [values, positions] = top_k(input({8200}, int32), 5, 0, largest);
  output({values, positions});
  verify({}, 0);
  const std::vector<double> all = inputs.at("x0").download().values();
  const auto best = largest ? std::ranges::max_element(all) : std::ranges::min_element(all);
  CHECK(results.at("y1").download().values()[0] == static_cast<double>(best - all.begin()));
}

TEST_CASE_METHOD(GraphFixture, "a wild index reads 0 and writes nothing") {
  const Value x = model.constant(fp32, {3}, {1, 2, 3}) + input({3}) * 0;
  const Value at = model.constant(int64, {4}, {-1, 3, -4, 0x1p32});
  output({take(x, {0}, {at}), scatter(x, {0}, {at}, model.constant(fp32, {4}, {10}), graph::Join::sum)});
  verify({}, 0);
  CHECK(results.at("y0").download().values() == std::vector<double>{3, 0, 0, 0});
  CHECK(results.at("y1").download().values() == std::vector<double>{1, 2, 13});
}

TEST_CASE_METHOD(GraphFixture,
                 "products that share an input load their 4-bit weights as they are, in one launch") {
  const Value x = input({GENERATE(1, 24), 128}, fp16);
  const auto quantized = [&](std::int64_t columns) {
    const Value stored = model.constant(Array::integers(int8, {columns, 128}, 7, ++seed).download().tensor());
    return transpose(dequantize(stored, {.scale = weight({columns, 4}, fp16), .block = 32, .bits = 4}),
                     {1, 0});
  };
  output({graph::concat({matmul(x, quantized(16)), matmul(x, quantized(32))}, 1)});
  CHECK_THAT(verify({}, 2e-3).explain(), says("by uint8[64,48]") && says("launches: 1"));
}

void count_rows(In x, Out doubled, InOut totals, Scalar factor) {
  for (const auto m : tiles(x.size(0))) {
    Tile total = totals(m);
    for (const auto n : loop(x.size(1))) {
      doubled(m, n) = x(m, n) * factor;
      total += sum(x(m, n), n);
    }
    totals(m) = total;
  }
}

TEST_CASE_METHOD(GraphFixture, "any kernel is a node, and leaves its operands as they were") {
  const Value x = input({6, 5});
  const Value start = input({5});
  const auto own =
      graph::call_kernel(jit(count_rows), {transpose(exp(x), {1, 0}), NewTensor{fp32, {5, 6}}, start, 2.0});
  const Value shares =
      graph::call_kernel(stock("softmax", "dtype=fp32"), {own[0], NewTensor{fp32, {5, 6}}})[0];
  const Value turned = transpose(exp(x), {1, 0});
  output({shares, own[1] - start, softmax(turned * 2), squeeze(reduce_sum(turned, {1}), {1})});
  CHECK_THAT(verify().explain(), says("call softmax"));
  for (const auto& [got, wanted] : {std::pair("y0", "y2"), std::pair("y1", "y3")}) {
    const HostArray expected = results.at(wanted).download();
    CHECK(compare(results.at(got).download(), [&](const Coordinates& at) { return expected[at]; }, 1e-5));
  }
  CHECK_THROWS_WITH(graph::call_kernel(jit(count_rows), {x, x, start, 2.0}),
                    says("layers_test.cpp") && says("argument 1") && says("NewTensor"));
}

/// One field of a protobuf message, of fewer than 128 bytes.
std::string field(int number, const std::string& bytes) {
  return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())} + bytes;
}

TEST_CASE("a custom ONNX operator is given its node, and may call a kernel") {
  using namespace std::string_literals;
  // y = acme.Times(x, by=3), for x of fp32[4].
  const std::string by = field(1, "by") + "\x18\x03\xa0\x01\x02"s;
  const std::string node =
      field(1, "x") + field(2, "y") + field(4, "Times") + field(5, by) + field(7, "acme");
  const std::string x = field(1, "x") + field(2, field(1, "\x08\x01"s + field(2, field(1, "\x08\x04"))));
  const TemporaryFolder folder;
  const std::string path = folder / "times.onnx";
  write_file(path, field(7, field(1, node) + field(11, x) + field(12, field(1, "y"))) + field(8, "\x10\x11"));
  CHECK_THROWS_WITH(graph::Graph::from_onnx(path), says("acme.Times"));

  const Kernel times = jit([](In from, Out to, Scalar factor) {
    for (const auto i : tiles(to.size(0))) to(i) = from(i) * factor;
  });
  const auto build = [&](const graph::CustomNode& given) {
    const Value from = *given.inputs[0];
    return graph::call_kernel(
        times, {from, NewTensor{fp32, from.shape()}, std::get<std::int64_t>(given.attributes.at("by"))});
  };
  const graph::Model model(graph::Graph::from_onnx(path, {{"acme.Times", build}}));
  CHECK(model({{"x", Array::full(fp32, {4}, 2)}}).at("y").download().values() == std::vector<double>(4, 6));
}

TEST_CASE_METHOD(GraphFixture, "a faulty layer is refused with its line and its cause") {
  const Value x = input({1, 6, 4, 4});
  const auto refused = [](const std::string& cause) {
    return Catch::Matchers::Matches("layers_test.cpp:\\d+: .*" + cause + ".*");
  };
  CHECK_THROWS_WITH(conv(x, weight({4, 4, 3, 3})), refused("do not fall into groups"));
  CHECK_THROWS_WITH(conv(x, weight({4, 6, 7, 7})), refused("the window is larger"));
  CHECK_THROWS_WITH(max_pool(x, {.size = {2, 2}, .stride = {0, 1}}), refused("the stride needs 2 numbers"));
  CHECK_THROWS_WITH(take(x, {1}, {x}), refused("int32 or int64"));
  CHECK_THROWS_WITH(graph::einsum("ab,bc", {x, x}), refused("a letter for each axis"));
  CHECK_THROWS_WITH(top_k(input({9000}), 5000), refused("at most 4096"));
  CHECK_THROWS_WITH(resize(x, {{2, 1 << 30}}), refused("the limit is"));
}

TEST_CASE_METHOD(GraphFixture, "a first layer in 16 bits gathers the taps of a row as channels") {
  const auto [channels, side, stride, dilation, padding] =
      GENERATE(std::tuple(3, 7, 2, 1, 3), std::tuple(1, 3, 1, 2, 0), std::tuple(4, 2, 3, 1, -1));
  const graph::Window window{
      .stride = {1, stride}, .dilation = {1, dilation}, .before = {1, padding}, .after = {0, 2}};
  const Value x = input({2, channels, 9, 13}, fp16), filter = weight({16, channels, 3, side}, fp16) * 0.2;
  // The host evaluates the rewritten form too, so the plain one in fp32 is the judge.
  const Value plain = conv(cast(x, fp32), cast(filter, fp32), window);
  output({cast(abs(cast(conv(x, filter, window), fp32) - plain) < 0.01, int32)});
  CHECK_THAT(verify().explain(), says("take fp16"));
  CHECK(std::ranges::min(results.at("y0").download().values()) == 1);
}

TEST_CASE_METHOD(GraphFixture,
                 "one long row, or a few long columns, are summed by all SMs before they are divided") {
  const int axis = GENERATE(1, 0);
  const Value x = input(axis == 1 ? Shape{1, 1 << 20} : Shape{1 << 15, 32});
  output({x / sqrt(reduce_sum(x * x, {axis}))});
  CHECK_THAT(graph::Model(model).plan(tensors).explain(), says("would leave most SMs idle"));
}

}  // namespace
}  // namespace kiln::test
