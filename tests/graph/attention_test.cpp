// Attention as models spell it becomes one kernel, which is held against the unfused graph on the host.
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "tests/graph/fixture.h"

namespace kiln::test {
namespace {

using graph::Plan;

Value turned(const Value& x) {
  Shape order;
  for (int d = 0; d < x.rank(); ++d) order.push_back(d);
  std::swap(order.back(), order.end()[-2]);
  return transpose(x, order);
}

struct AttentionFixture : GraphFixture {
  Value scores(Shape shape, std::int64_t keys, DType dtype) {
    const Value q = input(shape, dtype);
    shape.end()[-2] = keys;
    return matmul(q, turned(input(shape, dtype)));
  }

  Value counting(const Shape& shape) {
    std::vector<double> numbers(shape[0]);
    std::iota(numbers.begin(), numbers.end(), 0);
    return model.constant(int64, shape, numbers);
  }
};

TEST_CASE_METHOD(AttentionFixture, "attention between heads that lie side by side is one launch") {
  const DType dtype = GENERATE(fp16, fp32);
  const auto heads = [&](std::int64_t tokens, std::int64_t depth) {
    return transpose(reshape(input({2, tokens, 3 * depth}, dtype), {2, tokens, 3, depth}), {0, 2, 1, 3});
  };
  const Value x = matmul(heads(37, 20), turned(heads(150, 20))) * 0.25 + weight({3, 37, 150}, dtype);
  const Value y = matmul(softmax(where(input({2, 1, 1, 150}) > 0, x, -HUGE_VAL), -1), heads(150, 24));
  output({reshape(transpose(y, {0, 2, 1, 3}), {2, 37, 72})});
  const Plan plan = verify({}, dtype == fp32 ? 1e-5 : 4e-3);
  CHECK_THAT(plan.explain(), says("attention") && says("buffers: 0 bytes") && says("launches: 1"));
}

TEST_CASE_METHOD(AttentionFixture, "a causal mask is computed, and a cap and a gate go into the kernel") {
  const Value x = tanh(scores({2, 70, 32}, 70, fp32) / 5) * 5;
  const Value p = softmax(where(counting({70}) <= counting({70, 1}), x, -HUGE_VAL), -1);
  const Value gate = input({2, 70, 1});
  output({matmul(p, input({2, 70, 32})) * sigmoid(gate)});
  verify({}, 1e-5);
  // tf32 truncates the scores' operands too, and an exponential magnifies that error.
  const Plan plan = verify({.dtype = tf32}, 8e-3);
  CHECK_THAT(plan.explain(), says("less_equal") && says("then sigmoid, multiply") && says("launches: 1"));
}

TEST_CASE_METHOD(AttentionFixture, "the scores of attention may be reshaped around their mask") {
  const Value x = reshape(scores({6, 9, 16}, 11, bf16), {2, 3, 9, 11}) + input({2, 1, 1, 11}, bf16);
  output({matmul(softmax(reshape(x, {6, 9, 11}), -1), input({6, 11, 16}, bf16))});
  CHECK_THAT(verify({}, 2e-2).explain(), says("attention") && says("launches: 1"));
}

TEST_CASE_METHOD(AttentionFixture, "heads that share their keys are the rows of one tile") {
  const Value x = matmul(input({2, 4, 1, 64}, fp16), turned(input({2, 1, 700, 64}, fp16)));
  output({matmul(softmax(x * 0.125, -1), input({2, 1, 700, 64}, fp16))});
  const Plan plan = verify({}, 4e-3);
  REQUIRE(plan.launches().size() == 1);
  CHECK(plan.launches()[0].arguments[0].tensor.shape() == Shape{2, 4, 64});
}

TEST_CASE_METHOD(AttentionFixture, "keys that are repeated and scaled before the product are not copied") {
  const auto repeated = [&] {
    return reshape(expand(input({2, 2, 1, 21, 16}), {2, 2, 3, 21, 16}), {2, 6, 21, 16});
  };
  const Value keys = reshape(turned(reshape(repeated(), {12, 21, 16})), {2, 6, 16, 21});
  const Value x = matmul(input({2, 6, 5, 16}) / 3, keys * 0.7) + input({2, 1, 5, 21}) + input({6, 1, 21});
  output({matmul(softmax(x, -1), repeated())});
  CHECK_THAT(verify().explain(), says("buffers: 0 bytes") && says("launches: 1"));
}

TEST_CASE_METHOD(AttentionFixture, "heads that are merged with the batch and split again are not copied") {
  const Value packed = input({7, 2, 3, 32});
  const auto heads = [&](std::int64_t part) {
    return reshape(transpose(reshape(slice(packed, 2, part, part + 1), {7, 4, 16}), {1, 0, 2}),
                   {2, 2, 7, 16});
  };
  output({matmul(softmax(matmul(heads(0), turned(heads(1))), -1), heads(2))});
  CHECK_THAT(verify().explain(), says("launches: 1"));
}

TEST_CASE_METHOD(AttentionFixture, "a rotation that is spelled with swapped halves is one launch") {
  const std::int64_t half = GENERATE(1, 12);
  const Value x = transpose(input({2, 5, 3, 2 * half}), {0, 2, 1, 3});
  const Value swapped = graph::concat({-slice(x, -1, half, 2 * half), slice(x, -1, 0, half)}, -1);
  output({(x * input({5, 2 * half}) + swapped * input({5, 2 * half})) * input({3, 1, 1})});
  CHECK_THAT(verify().explain(), says("fuse-halves: 1") && says("launches: 1"));
}

TEST_CASE_METHOD(AttentionFixture, "a residual goes into a projection of flattened tokens") {
  Value x = tanh(input({2, 7, 16}));
  for (int layer = 0; layer < 3; ++layer)
    x = x + reshape(matmul(reshape(x, {14, 16}), weight({16, 16})), x.shape());
  output({x});
  CHECK_THAT(verify().explain(), says("launches: 4"));
}

TEST_CASE_METHOD(AttentionFixture, "attention of random sizes, types, layouts and masks is right") {
  const int trial = GENERATE(range(0, std::getenv("KILN_FULL") ? 120 : 4));
  std::mt19937 random(trial);
  const auto pick = [&]<class T>(std::initializer_list<T> choices) {
    return choices.begin()[random() % choices.size()];
  };
  const DType dtype = pick({fp16, bf16, fp32});
  const std::int64_t heads = pick({1, 3}), queries = pick({1, 3, 17, 130}), keys = pick({2, 7, 64, 201});
  const std::int64_t depth = pick({1, 5, 24, 64, 80}), width = pick({1, 3, 40, 64}),
                     shared = pick({std::int64_t{1}, heads});
  const auto tensor = [&](const Shape& shape) {
    Shape order{0, 1, 2, 3}, stored(4);
    std::swap(order[pick({1, 2, 3})], order[2]);
    for (int d = 0; d < 4; ++d) stored[order[d]] = shape[d];
    return transpose(input(stored, dtype), order);
  };
  const auto mask = [&] {
    Shape shape{2, heads, queries, keys};
    for (std::int64_t& size : shape) size = pick({std::int64_t{1}, size});
    return tensor(shape);
  };
  const Value q = tensor({2, heads, queries, depth});
  Value x = matmul(q, tensor({2, shared, depth, keys})) * 0.25;
  if (pick({false, true})) x = x + mask();
  if (pick({false, true})) x = where(mask() > 0, x, -1e4);
  if (pick({false, true})) x = where(counting({keys}) <= counting({queries, 1}), x, -HUGE_VAL);
  output({matmul(softmax(x, -1), tensor({2, shared, keys, width}))});
  CAPTURE(trial);
  // Another order of the sum may round a score of 16 to its neighbour, which moves an fp16 weight by 0.4%.
  const Plan plan = verify({}, dtype == fp32 ? 1e-5 : dtype == fp16 ? 8e-3 : 3e-2);
  CHECK_THAT(plan.explain(), says("fuse-attention"));
  const graph::Launch launch = plan.launches().back();
  CHECK_NOTHROW(
      launch.kernel.source(pick({Target::sm_80, Target::sm_100a, Target::sm_120}), launch.arguments));
}

TEST_CASE_METHOD(AttentionFixture, "a row with every key hidden gives what the unfused graph gives") {
  const Value hides = counting({5, 1}) < 2;
  const auto weights = [&](double hidden) {
    return softmax(where(hides, hidden, scores({5, 8}, 9, fp32)), -1);
  };
  const Value p = weights(-HUGE_VAL);
  const Value v = input({9, 8});
  const Value undefined = matmul(weights(-HUGE_VAL), v);
  output({matmul(where(!equal(p, p), 0, p), v), matmul(weights(std::numeric_limits<float>::lowest()), v),
          where(equal(undefined, undefined), undefined, 7)});
  CHECK_THAT(verify().explain(), says("fuse-attention: 3"));
  CHECK(results.at("y0").download()(1, 0) == 0);
  CHECK(results.at("y2").download()(1, 0) == 7);
}

TEST_CASE_METHOD(AttentionFixture, "attention that stays apart says why") {
  const Value shown = softmax(scores({5, 8}, 9, fp32), -1);
  output({shown, matmul(shown, input({9, 8})), matmul(softmax(scores({5, 8}, 9, fp32), 0), input({9, 8})),
          matmul(softmax(scores({5, 136}, 9, fp32), -1), input({9, 8}))});
  CHECK_THAT(graph::Model(model).plan(tensors).explain(),
             says("the softmax is wanted elsewhere too") && says("the softmax is not along the keys") &&
                 says("a head has 136 elements, and the limit is 128"));
}

TEST_CASE_METHOD(AttentionFixture, "the longest heads that are fused fit every target") {
  const auto [dtype, depth] = GENERATE(std::pair(bf16, 256), std::pair(fp32, 128));
  const Value x = scores({2, 300, depth}, 304, dtype) + input({2, 300, 304}, dtype);
  output({matmul(softmax(x, -1), input({2, 304, depth}, dtype))});
  const Plan plan = graph::Model(model, {.dtype = GENERATE(fp32, tf32)}).plan(tensors);
  REQUIRE(plan.launches().size() == 1);
  for (const Target target : {Target::sm_80, Target::sm_90a, Target::sm_100a, Target::sm_120})
    CHECK_THAT(plan.launches()[0].kernel.source(target, plan.launches()[0].arguments), says("attention"));
}

}  // namespace
}  // namespace kiln::test
