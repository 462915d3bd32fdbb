// Graphs that are built in C++, and run. tests/ir/graph has each rewrite's IR.
#include <cmath>

#include "kiln/graph_layers.h"
#include "runtime/files.h"
#include "tests/graph/fixture.h"

namespace kiln::test {
namespace {

using graph::Model;
using graph::Plan;

TEST_CASE_METHOD(GraphFixture, "towers in fp16 hold their biases and activations at K of 2112 and 5536") {
  const auto [batch, k] = GENERATE(std::pair(1, 2112), std::pair(1, 5536), std::pair(9, 5536));
  const Value x = input({batch, k}, fp16);
  std::vector<Value> heads;
  for (int tower = 0; tower < 3; ++tower) {
    Value y = silu(matmul(x, weight({k, 8}, fp16) * 0.02) + weight({8}, fp16));
    y = silu(weight({16}, fp16) + matmul(y, weight({8, 16}, fp16)));
    heads.push_back(matmul(y, weight({16, 1}, fp16)) + weight({1}, fp16));
  }
  output({concat(heads, 1)});
  CHECK(verify({}, 4e-3).launches().size() == 3);
}

TEST_CASE_METHOD(GraphFixture, "slices with a gap, an overlap, a step or different chains are not hoisted") {
  const Value x = input({3, 12});
  const auto [begin, end, step, reason] =
      GENERATE(table<int, int, int, std::string>({{5, 9, 1, "there is a gap"},
                                                  {3, 7, 1, "overlap"},
                                                  {4, 12, 2, "has a step"},
                                                  {4, 8, 1, "chains differ"}}));
  const Value second = slice(x, 1, begin, end, step);
  output({exp(slice(x, 1, 0, 4)), reason == "chains differ" ? tanh(second) : exp(second)});
  const Plan plan = verify();
  CHECK(plan.launches().size() == 2);
  CHECK_THAT(plan.explain(), says(reason) && !says("siblings became"));
}

TEST_CASE_METHOD(GraphFixture, "of four adjacent slices, the three that share a chain are hoisted") {
  const std::vector<Value> parts = split(input({3, 16}), 1, {4, 4, 4, 4});
  output({silu(parts[0]), silu(parts[1]), silu(parts[2]), relu(parts[3])});
  CHECK_THAT(verify().explain(), says("3 siblings became one on 0:12 of axis 1"));
}

TEST_CASE_METHOD(GraphFixture, "each hoisted slice keeps its own bias and its own scalar") {
  std::vector<Value> parts = split(input({3, 9}), 1, {2, 3, 4});
  double scale = 1;
  for (Value& part : parts) part = (part + weight({3, 1})) * ++scale;
  output({concat(parts, 1)});
  CHECK(verify().launches().size() == 1);
}

TEST_CASE_METHOD(GraphFixture, "a product that another feeds is not batched with it") {
  const Value first = matmul(input({4, 8}), weight({8, 8}));
  output({matmul(input({4, 8}), weight({8, 8})), matmul(first, weight({8, 8}))});
  CHECK_THAT(verify().explain(), says("2 products became one") && says("it depends on it"));
}

TEST_CASE_METHOD(GraphFixture, "an intermediate that is also an output is still produced") {
  const Value x = input({4, 8});
  const Value product = matmul(x, weight({8, 8}));
  const Value biased = product + weight({8});
  output({product, biased, silu(biased), biased, x, weight({2})});
  CHECK_THAT(verify().explain(), says("it is an output"));
}

TEST_CASE_METHOD(GraphFixture, "products that end differently leave no kernel behind") {
  const int rows = GENERATE(1, 5);
  const Value x = input({rows, 8});
  const auto product = [&] { return matmul(x, weight({8, 8})); };
  const auto layer = [&](const Value& y) { return matmul(y, weight({8, 4})); };
  const Value a = layer(relu(product() + weight({8}))) + weight({4});
  const Value b = layer(product());
  const Value c = tanh(layer(silu(product() + weight({8}))));
  output({graph::concat({a, b, c}, 1)});
  CHECK(verify().launches().size() == 2);
}

TEST_CASE_METHOD(GraphFixture, "a cast to bf16 and back within a chain keeps its rounding") {
  const Value x = input({40});
  output({cast(cast(x, bf16), fp32) - x});
  CHECK(verify({}, 0).launches().size() == 1);
  CHECK(results.at("y0").download()(0) != 0);
}

TEST_CASE_METHOD(GraphFixture, "a quotient that is a whole number is exact") {
  const Value x = cast(input({64}, int32), fp32) * 6 + 41;
  output({floor(x * 7 / x)});
  verify({}, 0);
}

TEST_CASE_METHOD(GraphFixture, "a norm and a softmax each take one launch with the work around them") {
  const Value x = input({2, 5, 33});
  output({gelu(layer_norm(x + input({5, 33}), weight({33}), weight({33}))), softmax(x * 0.5, 1)});
  CHECK(verify().launches().size() == 2);
}

TEST_CASE_METHOD(GraphFixture, "a GELU behind a product of 16 bits takes its short form") {
  output({gelu(matmul(input({9, 16}, fp16), weight({16, 24}, fp16)))});
  const graph::Plan plan = verify({}, 2e-3);
  const graph::Launch& only = plan.launches().at(0);
  CHECK(only.kernel.source(Target::sm_90a, only.arguments).find("erff") == std::string::npos);
}

TEST_CASE_METHOD(GraphFixture, "heads are read and written through views") {
  const Value x = input({2, 5, 16});
  const auto heads = [&] {
    return transpose(reshape(matmul(x, weight({16, 16})), {2, 5, 4, 4}), {0, 2, 1, 3});
  };
  const Value q = heads();
  const Value scores = matmul(q, transpose(heads(), {0, 1, 3, 2}));
  output({reshape(transpose(matmul(scores, heads()), {0, 2, 1, 3}), {2, 5, 16})});
  CHECK(verify().launches().size() == 3);
}

TEST_CASE_METHOD(GraphFixture, "a residual goes into a product whose rows are transposed before it") {
  const Value heads = exp(input({3, 2, 5, 4}));
  const Value rows = reshape(transpose(heads, {2, 0, 1, 3}), {15, 8});
  const Value projected = reshape(matmul(rows, weight({8, 6})) + weight({6}), {5, 3, 6});
  output({transpose(projected, {1, 0, 2}) + input({3, 5, 6})});
  CHECK(verify().launches().size() == 2);
}

TEST_CASE_METHOD(GraphFixture, "a chain with a value for each channel follows a norm through a reshape") {
  const Value normed = reshape(softmax(input({2, 3, 2, 7}), -1), {2, 6, 7});
  output({normed * weight({6, 1})});
  CHECK(verify().launches().size() == 1);
}

TEST_CASE_METHOD(GraphFixture, "a cast to fp32 before a rotary embedding is not stored") {
  const Value x = cast(input({3, 8}, fp16), fp32);
  const Value turned = graph::concat({slice(x, 1, 4, 8) * -1, slice(x, 1, 0, 4)}, 1);
  output({cast(x * weight({8}) + turned * weight({8}), fp16)});
  CHECK(verify({}, 2e-3).launches().size() == 1);
}

TEST_CASE_METHOD(GraphFixture,
                 "a batch norm goes into the filter before it, unless the sums have another use") {
  const DType dtype = GENERATE(fp32, fp16);
  const bool is_shared = GENERATE(false, true);
  const Value sums = conv(input({2, 8, 5, 5}, dtype), weight({4, 8, 3, 3}, dtype), {}, weight({4}, dtype));
  const auto channel = [&] { return weight({4, 1, 1}); };
  const Value normed = cast((cast(sums, fp32) - channel()) * channel() + channel(), dtype);
  output({is_shared ? normed + sums : relu(normed)});
  const std::string plan = verify({}, dtype == fp16 ? 4e-3 : 1e-5).explain();
  CHECK((plan.find("fold-norms: 1") == std::string::npos) == is_shared);
}

TEST_CASE_METHOD(GraphFixture, "identical kernels compile once, and buffers are used again") {
  Value y = input({1, 64});
  for (int layer = 0; layer < 12; ++layer) y = tanh(matmul(y, weight({64, 64})) * (0.1 + layer / 1000.0));
  output({y});
  const Plan plan = verify({}, 1e-4);
  CHECK(plan.launches().size() == 12);
  CHECK(plan.buffer_bytes() == 2 * 256);
  CHECK(plan.launches().back().kernel.statistics().lowerings.count == 1);
  CHECK_THAT(plan.explain(), says("kernels: 1\n"));
}

TEST_CASE_METHOD(GraphFixture, "empty tensors take no launch") {
  const Value x = input({3, 0});
  output({exp(x), reduce_sum(x, {1}), matmul(x, weight({0, 2})) + 1});
  CHECK(verify().launches().size() == 1);
}

TEST_CASE_METHOD(GraphFixture,
                 "an index outside the table reads zero, and a negative one counts from the end") {
  output({gather(model.constant(fp32, {3}, {5, 6, 7}), model.input("at", int64, {4}))});
  const auto got = Model(model)({{"at", Array::from(int64, {4}, {-1, 3, -4, 1})}});
  CHECK(got.at("y0").download().values() == std::vector<double>{7, 0, 0, 6});
}

TEST_CASE_METHOD(GraphFixture, "a faulty node is refused with its line") {
  const Value x = input({2, 3});
  const std::string message = message_of([&] { matmul(x, x); });
  CHECK(message == "graph_test.cpp:" + std::to_string(__LINE__ - 1) +
                       ": matmul: the inner sizes differ: fp32[2,3] and fp32[2,3]");
  CHECK_THAT(message_of([&] { softmax(x, 2); }),
             says("graph_test.cpp") && says("softmax: a tensor of rank 2 has no axis 2"));
  CHECK_THAT(message_of([&] { x + weight({2}); }), says("[2,3] and [2] do not broadcast"));
  CHECK_THAT(message_of([&] { x + weight({3}, fp16); }), says("the types differ"));
  CHECK_THAT(message_of([&] { cast(x, int32) * 0.5; }), says("int32 cannot hold 0.5"));
  CHECK_THAT(message_of([&] { reshape(x, {4, -1}); }), says("cannot take the shape [4,-1]"));
  CHECK_THAT(message_of([&] { gather(x, model.constant(int32, {}, {2})); }), says("has no index 2"));
  CHECK_THAT(message_of([&] { x + graph::Graph().input("x", fp32, {}); }), says("different graphs"));
  CHECK_THAT(message_of([&] { x + Value(); }), says("has no value"));
  CHECK_THAT(message_of([&] { Model{model}; }), says("no output"));
}

TEST_CASE_METHOD(GraphFixture, "a run on the wrong tensors is refused before it writes") {
  output({exp(input({4, 4}))});
  const Plan plan = Model(model).plan();
  const Array y(fp32, {4, 4});
  const auto refusal = [&](const Tensor& in, const Tensor& out) {
    return message_of([&] { plan.run({&in, 1}, {&out, 1}); });
  };
  CHECK_THAT(refusal(tensors[0].slice(0, 0, 2), y.tensor()), says("x0: fp32[4,4] was given fp32[2,4]"));
  CHECK_THAT(refusal(tensors[0].transposed(), y.tensor()), says("not those of this plan"));
  CHECK_THAT(refusal(tensors[0], y.tensor().transposed()), says("must be row-major"));
  CHECK_THAT(refusal(y.tensor(), y.tensor()), says("overlaps 'x0'"));
  CHECK_THAT(refusal(Tensor::row_major(nullptr, fp32, {4, 4}), y.tensor()), says("null pointer"));
  CHECK_THAT(message_of([&] { Model{model}({}); }), says("the input x0: fp32[4,4] is missing"));
  CHECK(std::isnan(y.download()(0, 0)));
}

TEST_CASE("a call may override an input that has an initializer") {
  // Protobuf's encodings of a small number, and of a short text or message.
  const auto number = [](int field, int value) {
    return std::string{static_cast<char>(field << 3), static_cast<char>(value)};
  };
  const auto text = [](int field, const std::string& value) {
    return std::string{static_cast<char>((field << 3) | 2), static_cast<char>(value.size())} + value;
  };
  const auto port = [&](const char* name) {
    return text(1, name) + text(2, text(1, number(1, 6) + text(2, "")));
  };
  const std::string body = text(1, text(1, "x") + text(1, "w") + text(2, "y") + text(4, "Add")) +
                           text(5, number(2, 6) + number(5, 7) + text(8, "w")) + text(11, port("x")) +
                           text(11, port("w")) + text(12, port("y"));
  const TemporaryFolder folder;
  write_file(folder / "add.onnx", text(7, body) + text(8, number(2, 17)));
  const Model model(graph::Graph::from_onnx(folder / "add.onnx"));
  const Array one = Array::full(int32, {}, 1);
  CHECK(model({{"x", one}}).at("y").download().values()[0] == 8);
  CHECK(model({{"x", one}, {"w", one}}).at("y").download().values()[0] == 2);
  CHECK_THROWS_WITH(model.graph().with_inputs({"x"}), says("no optional input 'x'"));
}

}  // namespace
}  // namespace kiln::test
