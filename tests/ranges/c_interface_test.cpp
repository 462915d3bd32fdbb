// <kiln/engine.h> on a mock driver that runs no kernel.
#include <algorithm>

#include "kiln/engine.h"
#include "runtime/files.h"
#include "tests/ranges/cache.h"
#include "tests/runtime/mock_driver.h"

namespace kiln::test {
namespace {

kiln_tensor c_tensor(const Tensor& tensor) {
  kiln_tensor fields{.data = tensor.data, .dtype = KILN_FP32, .rank = tensor.rank};
  std::ranges::copy(tensor.sizes, std::begin(fields.sizes));
  std::ranges::copy(tensor.strides, std::begin(fields.strides));
  return fields;
}

Shape sizes_of(const kiln_tensor& tensor) {
  return {std::begin(tensor.sizes), std::begin(tensor.sizes) + tensor.rank};
}

struct Loaded {
  Loaded() {
    kiln_engine* loaded = nullptr;
    REQUIRE(kiln_engine_load(stored_engine, &loaded) == KILN_OK);
    engine.reset(loaded);
    std::ranges::transform(tensors.inputs(5), inputs.begin(), c_tensor);
    std::ranges::transform(tensors.outputs(5), outputs.begin(), c_tensor);
  }

  kiln_status run(Stream stream = nullptr) {
    return kiln_engine_run(engine.get(), inputs.data(), outputs.data(), stream);
  }

  std::string refusal() {
    const int launches = mock::controls().launches;
    CHECK(run() == KILN_BAD_ARGUMENT);
    CHECK(mock::controls().launches == launches);
    return kiln_engine_error();
  }

  Decoding tensors{gpu()};
  std::unique_ptr<kiln_engine, decltype(&kiln_engine_free)> engine{nullptr, kiln_engine_free};
  std::array<kiln_tensor, 2> inputs{};
  std::array<kiln_tensor, 2> outputs{};
};

TEST_CASE_METHOD(Loaded, "an engine describes its inputs and outputs") {
  kiln_tensor tensor{};
  CHECK(kiln_engine_input_count(engine.get()) == 2);
  CHECK(kiln_engine_output_count(engine.get()) == 2);
  CHECK(std::string(kiln_engine_input(engine.get(), 0, &tensor)) == "x");
  CHECK(tensor.dtype == KILN_FP32);
  CHECK(sizes_of(tensor) == Shape{2, 1, 8});
  CHECK(std::string(kiln_engine_output(engine.get(), 1, &tensor)) == "grown");
  CHECK(sizes_of(tensor) == Shape{2, -1, 8});
  CHECK(kiln_engine_input(engine.get(), 2, &tensor) == nullptr);
  CHECK(kiln_engine_home(engine.get(), 0) == -1);
  CHECK(kiln_engine_home(engine.get(), 1) == 1);
}

TEST_CASE_METHOD(Loaded, "an engine gives an output in place the memory of its input") {
  outputs = {kiln_tensor{.data = tensors.scores.tensor().data}};
  REQUIRE(kiln_engine_outputs(engine.get(), inputs.data(), outputs.data()) == KILN_OK);
  CHECK(outputs[0].data == tensors.scores.tensor().data);
  CHECK(sizes_of(outputs[0]) == Shape{2, 6});
  CHECK(outputs[1].data == inputs[1].data);
  CHECK(sizes_of(outputs[1]) == Shape{2, 6, 8});
  CHECK(outputs[1].strides[0] == Decoding::room * Decoding::width);
  CHECK(run() == KILN_OK);
}

TEST_CASE_METHOD(Loaded, "an engine's repeated runs are one CUDA graph, and a run may be captured") {
  int made = 0, ran = 0;
  mock::controls().on_launch = [&](const mock::Launch&) {
    ++made;
    return [&] { return ++ran; };
  };
  CHECK(run() == KILN_OK);
  const int launches = made;
  CHECK(launches > 0);
  for (int i = 0; i < 4; ++i) CHECK(run() == KILN_OK);
  CHECK(made == 2 * launches);
  const auto recording = gpu()->record([&](Stream stream) { CHECK(run(stream) == KILN_OK); });
  CHECK(ran == 5 * launches);
  recording->replay();
  CHECK(ran == 6 * launches);
  mock::controls().on_launch = nullptr;
}

TEST_CASE_METHOD(Loaded, "an engine refuses unfit tensors by name, and launches nothing") {
  const auto with = [&](auto& field, auto value) {
    const auto before = std::exchange(field, value);
    const std::string message = refusal();
    field = before;
    return message;
  };
  CHECK_THAT(with(inputs[1].sizes[1], 64), says("'past' is 64, but its range is 0 to 63"));
  CHECK_THAT(with(inputs[0].sizes[0], 3), says("'batch' is 3, but its range is 2 to 2"));
  CHECK_THAT(with(inputs[0].sizes[2], 4), says("dimension 2 is not 8"));
  CHECK_THAT(with(inputs[0].dtype, KILN_FP16), says("'x' must be fp32 of rank 3"));
  CHECK_THAT(with(inputs[0].dtype, 0), says("'x' has no valid element type"));
  CHECK_THAT(with(inputs[0].rank, 99), says("'x' must be fp32 of rank 3"));
  CHECK_THAT(with(inputs[0].data, nullptr), says("'x' has a null pointer"));
  CHECK_THAT(with(inputs[0].data, tensors.x.tensor().slice(2, 1, 2).data), says("no multiple of 16"));
  CHECK_THAT(with(inputs[0].strides[0], 16), says("'x' must be row-major"));
  CHECK_THAT(with(inputs[1].strides[0], 40), says("'cache' must be row-major, with as much room"));
  CHECK_THAT(with(outputs[0].sizes[1], 5), says("'scores' was given fp32[2,5]"));
  CHECK_THAT(with(outputs[0].data, inputs[0].data), says("'scores' starts where 'x' does"));
  CHECK_THAT(with(outputs[0].data, tensors.x.tensor().slice(2, 4, 8).data), says("'scores' overlaps 'x'"));
  CHECK_THAT(with(outputs[1].data, outputs[0].data), says("it must start where 'cache' does"));
  inputs[1].strides[0] = outputs[1].strides[0] = 5 * Decoding::width;
  CHECK_THAT(refusal(), says("'grown' must be row-major, with as much room"));
}

TEST_CASE("loading from C says what is wrong with the file or the GPU") {
  const TemporaryFolder folder;
  const auto refusal = [](const std::string& path, kiln_status status) {
    kiln_engine* engine = nullptr;
    CHECK(kiln_engine_load(path.c_str(), &engine) == status);
    CHECK(engine == nullptr);
    return std::string(kiln_engine_error());
  };
  CHECK_THAT(refusal(folder / "none", KILN_BAD_ARGUMENT), says("none: it cannot be read"));
  write_file(folder / "cut", read_file(stored_engine).substr(0, 1000));
  CHECK_THAT(refusal(folder / "cut", KILN_BAD_ARGUMENT), says("cut: the engine is truncated"));

  const DeviceInfo usual = std::exchange(mock::controls().device, typical_device(Target::sm_80));
  CUcontext context = mock::new_context();
  cuCtxPushCurrent(context);
  CHECK_THAT(refusal(stored_engine, KILN_UNKNOWN_DEVICE),
             says("built for sm_90a") && says("compute capability 8.0"));
  cuCtxPopCurrent(&context);
  mock::controls().device = usual;
}

}  // namespace
}  // namespace kiln::test
