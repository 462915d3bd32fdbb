// Ranges, outputs in place and engines' files, from C++.
#include "kiln/simulator.h"
#include "runtime/engine/file.h"
#include "runtime/files.h"
#include "tests/ranges/cache.h"
#include "tests/runtime/mock_driver.h"

namespace kiln::test {
namespace {

using Run = std::function<void(std::span<const Tensor>, std::span<const Tensor>)>;

graph::Model model_with(std::map<std::string, graph::Range> ranges,
                        std::shared_ptr<Device> device = make_simulator()) {
  return graph::Model(
      graph::Graph::from_onnx(cache_model),
      {.records = "", .device = std::move(device), .ranges = std::move(ranges), .in_place = true});
}

graph::Model ranged_model(std::shared_ptr<Device> device = make_simulator()) {
  return model_with({{"batch", {2, 2}}, {"past", {0, 63, 16}}}, std::move(device));
}

Run run_of(const graph::Model& model) {
  return [model](auto inputs, auto outputs) { model.plan(inputs, outputs).run(inputs, outputs); };
}

/// At each length, the cache must get one new row and keep all others, and the scores must be exact.
void check_decoding(const std::shared_ptr<Device>& device, const Run& run, const Shape& lengths) {
  for (const std::int64_t past : lengths) {
    const Decoding tensors(device);
    const HostArray x = tensors.x.download(), before = tensors.cache.download();
    run(tensors.inputs(past), tensors.outputs(past));
    const auto cache = [&](const Coordinates& at) {
      return at[1] == past ? x[{at[0], 0, at[2]}] * static_cast<double>(at[2] + 1) : before[at];
    };
    INFO("past=" << past);
    CHECK(compare(tensors.cache.download(), cache, 0));
    const HostArray scores = tensors.scores.download();
    int wrong = 0;
    for (std::int64_t i = 0; i < Decoding::batch * (past + 1); ++i) {
      const std::int64_t sequence = i / (past + 1), row = i % (past + 1);
      double sum = 0;
      for (std::int64_t d = 0; d < Decoding::width; ++d)
        sum += cache({sequence, row, d}) * x[{sequence, 0, d}];
      wrong += scores[{i}] != sum;
    }
    CHECK(wrong == 0);
  }
}

void check_engine(const std::string& path, const std::shared_ptr<Device>& device) {
  const auto engine = engine::EngineFile(path).load(device);
  check_decoding(device, [&](auto inputs, auto outputs) { engine->run(inputs, outputs, nullptr); },
                 {0, 1, 2, 16, 37, 63});
}

TEST_CASE("a cache grows in place without ranges") {
  const graph::Model model = model_with({});
  check_decoding(model.device(), run_of(model), {0, 5});
}

TEST_CASE("a cache grows in place at any length of its range") {
  const graph::Model model = ranged_model();
  check_decoding(model.device(), run_of(model), {0, 1, 2, 16, 37, 63});
}

TEST_CASE("with ranges, an output in place that was not announced gets a plan of its own") {
  const graph::Model model(graph::Graph::from_onnx(cache_model),
                           {.records = "", .device = make_simulator(), .ranges = {{"past", {2, 9}}}});
  const Array x = Array::integers(fp32, {1, 1, 8}, 3, 1, model.device());
  const Array cache = Array::integers(fp32, {1, 6, 8}, 3, 2, model.device());
  const Array scores(fp32, {1, 6}, model.device());
  const HostArray token = x.download(), before = cache.download();
  run_of(model)(std::array{x.tensor(), cache.tensor().slice(1, 0, 5)},
                std::array{scores.tensor(), cache.tensor()});
  const auto grown = [&](const Coordinates& at) {
    return at[1] == 5 ? token[{0, 0, at[2]}] * static_cast<double>(at[2] + 1) : before[at];
  };
  CHECK(compare(cache.download(), grown, 0));
}

TEST_CASE("after load, no length within the range needs new code or weights") {
  const graph::Model model = ranged_model(gpu());
  const Decoding tensors(gpu());
  model.load();
  run_of(model)(tensors.inputs(16), tensors.outputs(16));
  const int modules = mock::controls().modules, launches = mock::controls().launches;
  const std::size_t allocated = mock::controls().allocated;
  for (int past = 0; past <= 63; ++past) run_of(model)(tensors.inputs(past), tensors.outputs(past));
  CHECK(mock::controls().launches >= launches + 64);
  CHECK(mock::controls().modules == modules);
  CHECK(mock::controls().allocated == allocated);
}

TEST_CASE("a model refuses a size outside its range by name") {
  const graph::Model model = ranged_model();
  const Decoding tensors(model.device());
  CHECK_THAT(message_of([&] { run_of(model)(tensors.inputs(64), tensors.outputs(64)); }),
             says("'past' is 64, but its range is 0 to 63"));
}

TEST_CASE("ranges are checked when the model loads") {
  const auto refusal = [](std::map<std::string, graph::Range> ranges) {
    return message_of([&] { model_with(std::move(ranges)).load(); });
  };
  CHECK_THAT(refusal({{"batch", {2, 2}}, {"past", {9, 3}}}), says("the range of 'past' must rise"));
  CHECK_THAT(refusal({{"batch", {2, 2}}, {"past", {1, 3, 4}}}), says("hold its usual value"));
  CHECK_THAT(refusal({{"batch", {2, 2}}, {"last", {1, 3}}}), says("no input has a size named 'last'"));
  CHECK_THAT(refusal({{"past", {1, 3}}}), says("the size 'batch' needs a value or a range"));
  for (const char* text : {"", "1..", "..4", "1..4:", "1-4", "1..4:2:3"})
    CHECK_THAT(message_of([&] { graph::Range::parse(text); }), says("is neither a size nor a range"));
}

TEST_CASE("an engine that is saved for a target runs on it") {
  const TemporaryFolder folder;
  ranged_model().save(folder / "thor.engine", Target::sm_110a);
  check_engine(folder / "thor.engine", make_simulator({.device = typical_device(Target::sm_110a)}));
}

TEST_CASE("the stored engine of version 1 runs") { check_engine(stored_engine, make_simulator()); }

TEST_CASE("a file that is no whole engine is refused by its name and fault") {
  const TemporaryFolder folder;
  const std::string whole = read_file(stored_engine), path = folder / "bad.engine";
  const auto refusal = [&](const std::string& bytes) {
    write_file(path, bytes);
    return message_of([&] { engine::EngineFile(path).load(make_simulator()); });
  };
  const auto changed_at = [&](std::size_t at) {
    std::string bytes = whole;
    ++bytes[at];
    return bytes;
  };
  for (const std::size_t length :
       {0UL, 5UL, 39UL, 40UL, whole.size() / 2, whole.size() - 9, whole.size() - 1})
    CHECK_THAT(refusal(whole.substr(0, length)), says("bad.engine: the engine is truncated"));
  CHECK_THAT(refusal(whole + '\n'), says("its length is wrong"));
  CHECK_THAT(refusal(changed_at(8)), says("has version 2, and this Kiln reads version 1"));
  CHECK_THAT(refusal(changed_at(whole.size() / 2)), says("its code has another checksum"));
  CHECK_THAT(refusal(changed_at(whole.size() - 9)), says("its weights have another checksum"));
  CHECK_THAT(refusal(read_file(cache_model)), says("it is no engine"));
}

}  // namespace
}  // namespace kiln::test
