// Operations that stand side by side: batched into one, fused as the parts of a gate, or joined in a launch.
#include "kiln/graph_layers.h"
#include "tests/graph/fixture.h"

namespace kiln::test {
namespace {

using graph::Plan;

struct SiblingFixture : GraphFixture {
  Value linear(const Value& x, std::int64_t width) {
    const Value product = matmul(x, weight({x.size(-1), width}, x.dtype()) * 0.2);
    return product + weight({width}, x.dtype());
  }

  /// Each has two hidden layers, of its width and of half that, and gives one probability.
  void towers(const Value& x, const Shape& widths, bool norms = false) {
    std::vector<Value> heads;
    for (const std::int64_t width : widths) {
      Value y = x;
      for (const std::int64_t size : {width, width / 2}) {
        y = linear(y, size);
        y = silu(norms ? layer_norm(y, weight({size}, x.dtype()), weight({size}, x.dtype())) : y);
      }
      heads.push_back(sigmoid(linear(y, 1)));
    }
    output({graph::concat(heads, 1)});
  }

  [[nodiscard]] std::size_t launches_apart() const {
    return graph::Model(model, {.join = false}).plan(tensors).launches().size();
  }
};

TEST_CASE_METHOD(SiblingFixture, "eight towers at batch 1 are one launch on request") {
  towers(input({1, 64}, fp16), Shape(8, 32));
  CHECK(verify_with({}, 4e-3).launches().size() == 3);
  CHECK(verify_with({.chain = true}, 4e-3).launches().size() == 1);
}

TEST_CASE_METHOD(SiblingFixture, "eight towers with LayerNorm take at most five launches") {
  const auto [batch, dtype] = GENERATE(std::pair(1, fp32), std::pair(20, fp16));
  towers(input({batch, 64}, dtype), Shape(8, 32), true);
  CHECK(launches_apart() <= 5);
  const Plan plan = verify_with({.chain = batch == 1}, dtype == fp32 ? 1e-4 : 1e-2);
  CHECK(plan.launches().size() <= 5);
  CHECK_THAT(plan.explain(), says("8 of the kind reduce became one"));
}

TEST_CASE_METHOD(SiblingFixture, "eight towers of unequal widths take at most four launches") {
  towers(input({GENERATE(1, 20), 64}, fp16), {16, 32, 48, 64, 80, 96, 112, 128});
  CHECK(launches_apart() > 8);
  CHECK(verify_with({}, 1e-2).launches().size() <= 4);
}

TEST_CASE_METHOD(SiblingFixture, "a joined launch keeps the order of tasks that share a buffer") {
  // Each step reads what the one before it wrote in other tiles, and writes where an earlier one has read.
  Value x = input({24, 40});
  for (int step = 0; step < 5; ++step) x = softmax(x * 8, step % 2);
  output({x});
  CHECK(launches_apart() == 5);
  CHECK(verify_with({.chain = true}, 1e-4).launches().size() == 1);
}

TEST_CASE_METHOD(SiblingFixture, "independent operations share a launch, unless they are large") {
  const std::int64_t rows = GENERATE(3, 1 << 20);
  output({exp(model.input("x", fp32, {rows, 8})), softmax(model.input("z", fp32, {rows, 5}))});
  CHECK(graph::Model(model).plan().launches().size() == (rows == 3 ? 1 : 2));
  CHECK(graph::Model(model, {.join = false}).plan().launches().size() == 2);
}

TEST_CASE_METHOD(SiblingFixture, "a schedule that does not know of joined launches keeps them apart") {
  output({exp(input({3, 8})), softmax(input({3, 5}))});
  const auto launches = [&](int number, const std::string& keys) {
    return verify_with({.schedules = {{number, keys}}}, 1e-5).launches().size();
  };
  CHECK(launches(0, "warps=2") == 2);
  CHECK(launches(1, "warps=2") == 2);
  CHECK(launches(0, "launches=one warps=2") == 1);
}

TEST_CASE_METHOD(SiblingFixture, "sums of rows from a table each are one bag, with nothing stored between") {
  const DType dtype = GENERATE(fp32, fp16);
  const Value ids = input({5, 3, 4}, int32);
  std::vector<Value> bags;
  for (const int i : {0, 1, 2})
    bags.push_back(reduce_sum(gather(weight({7, 8}, dtype), squeeze(slice(ids, 1, i, i + 1), {1})), {1}));
  output({graph::concat(bags, 1)});
  CHECK_THAT(verify({}, dtype == fp32 ? 1e-5 : 2e-3).explain(),
             says("3 of the kind bag became one") && says("buffers: 0 bytes") && says("launches: 1\n"));
}

TEST_CASE_METHOD(SiblingFixture, "sibling gathers, scans and selections are one operation of each kind") {
  const Value ids = input({5, 3}, int32), x = input({5, 18});
  for (const int i : {0, 1, 2}) {
    const Value part = slice(x, 1, 6 * i, 6 * i + 6);
    output({gather(weight({4, 7}), slice(ids, 1, i, i + 1), 1), cumsum(part, 1), top_k(part, 2, 1)[1]});
  }
  CHECK_THAT(verify().explain(),
             says("3 of the kind gather") && says("3 of the kind scan") && says("3 of the kind sort"));
}

TEST_CASE_METHOD(SiblingFixture, "SwiGLU is the epilogue of one product, each part with its own bias") {
  const Value x = input({GENERATE(1, 20), 32}, fp16);
  const Value gate = linear(x, 24);
  output({silu(gate) * linear(x, 24)});
  CHECK_THAT(verify({}, 4e-3).explain(),
             says("fuse-gates: 1") && says("buffers: 0 bytes") && says("launches: 1\n"));
}

TEST_CASE_METHOD(SiblingFixture, "a norm in fp32 of fp16 values stores no fp32") {
  const Value wide = cast(input({6, 40}, fp16), fp32);
  output({cast(wide / sqrt(reduce_mean(wide * wide, {1}) + 1e-6), fp16) * weight({40}, fp16)});
  CHECK_THAT(verify({}, 2e-3).explain(), says("buffers: 0 bytes") && says("launches: 1\n"));
}

TEST_CASE_METHOD(SiblingFixture, "siblings and bags that nearly fuse say why they do not") {
  const Value x = input({6, 24}), rows = gather(weight({5, 8}), cast(input({6, 3}) > 0, int32));
  output({softmax(slice(x, 1, 0, 8), 1), softmax(slice(x, 1, 8, 24), 1), reduce_sum(rows, {1}), rows});
  const std::string explanation = verify().explain();
  CHECK_THAT(explanation, says("their shapes or types differ"));
  CHECK_THAT(explanation, says("the gathered rows have another use"));
}

}  // namespace
}  // namespace kiln::test
