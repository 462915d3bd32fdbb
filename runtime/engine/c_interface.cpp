// The functions of <kiln/engine.h>.
#include <algorithm>
#include <array>

#include "kiln/engine.h"
#include "runtime/engine/file.h"

struct kiln_engine {
  std::unique_ptr<kiln::engine::Engine> engine;
};

namespace kiln::engine {
namespace {

/// In the order of the header's numbers, from 1.
constexpr std::array types{boolean, int8, uint8, int32, int64, e4m3, e5m2, fp16, bf16, fp32, fp64, uint32};

thread_local std::string message;

/// `on_device_error` is the status of a `DeviceError`.
kiln_status attempt(const std::function<void()>& action,
                    kiln_status on_device_error = KILN_DRIVER_FAILED) noexcept {
  try {
    action();
    return KILN_OK;
  } catch (const std::exception& error) {
    message = error.what();
    if (dynamic_cast<const UserError*>(&error)) return KILN_BAD_ARGUMENT;
    return dynamic_cast<const DeviceError*>(&error) ? on_device_error : KILN_DRIVER_FAILED;
  }
}

void require(bool given) {
  if (!given) throw UserError("an argument is null");
}

std::vector<Tensor> tensors_of(const kiln_tensor* given, std::span<const Port> ports) {
  require(given || ports.empty());
  std::vector<Tensor> tensors(ports.size());
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (given[i].dtype < 1 || given[i].dtype > std::ssize(types))
      throw UserError("'" + ports[i].name + "' has no valid element type");
    tensors[i] = {const_cast<void*>(given[i].data), types.at(given[i].dtype - 1), given[i].rank};
    std::ranges::copy(given[i].sizes, tensors[i].sizes.begin());
    std::ranges::copy(given[i].strides, tensors[i].strides.begin());
  }
  return tensors;
}

kiln_tensor described(DType dtype, const Shape& shape) {
  kiln_tensor tensor{.dtype = static_cast<int>(std::ranges::find(types, dtype) - types.begin()) + 1,
                     .rank = static_cast<int>(shape.size())};
  std::ranges::copy(shape, std::begin(tensor.sizes));
  return tensor;
}

const char* describe(std::span<const Port> ports, int position, kiln_tensor* tensor) {
  if (position < 0 || position >= std::ssize(ports)) return nullptr;
  if (tensor) *tensor = described(ports[position].dtype, ports[position].shape);
  return ports[position].name.c_str();
}

const Blueprint& blueprint_of(const kiln_engine* engine) {
  static const Blueprint none;
  return engine ? engine->engine->blueprint() : none;
}

}  // namespace
}  // namespace kiln::engine

using namespace kiln;
using namespace kiln::engine;

kiln_status kiln_engine_load(const char* path, kiln_engine** engine) {
  std::optional<EngineFile> file;
  std::shared_ptr<Device> device;
  const auto open = [&] {
    require(path && engine);
    *engine = nullptr;
    file.emplace(path);
    device = gpu();
  };
  if (const kiln_status status = attempt(open)) return status;
  if (const kiln_status status =
          attempt([&] { check_device(file->blueprint(), device->info()); }, KILN_UNKNOWN_DEVICE))
    return status;
  return attempt([&] { *engine = new kiln_engine{file->load(device)}; });
}

void kiln_engine_free(kiln_engine* engine) { delete engine; }

const char* kiln_engine_error() { return message.c_str(); }

int32_t kiln_engine_input_count(const kiln_engine* engine) {
  return static_cast<int32_t>(blueprint_of(engine).inputs.size());
}

int32_t kiln_engine_output_count(const kiln_engine* engine) {
  return static_cast<int32_t>(blueprint_of(engine).outputs.size());
}

const char* kiln_engine_input(const kiln_engine* engine, int32_t position, kiln_tensor* tensor) {
  return describe(blueprint_of(engine).inputs, position, tensor);
}

const char* kiln_engine_output(const kiln_engine* engine, int32_t position, kiln_tensor* tensor) {
  return describe(blueprint_of(engine).outputs, position, tensor);
}

int32_t kiln_engine_home(const kiln_engine* engine, int32_t output) {
  return kiln_engine_output(engine, output, nullptr) ? blueprint_of(engine).outputs[output].home : -1;
}

kiln_status kiln_engine_outputs(const kiln_engine* engine, const kiln_tensor* inputs, kiln_tensor* outputs) {
  return attempt([&] {
    require(engine && outputs);
    const Blueprint& blueprint = blueprint_of(engine);
    const std::vector<Shape> shapes = engine->engine->output_shapes(tensors_of(inputs, blueprint.inputs));
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      const Port& port = blueprint.outputs[i];
      const void* data = port.home < 0 ? outputs[i].data : inputs[port.home].data;
      outputs[i] = described(port.dtype, shapes[i]);
      outputs[i].data = data;
      const Tensor rows = Tensor::row_major(data, port.dtype, shapes[i]);
      std::copy_n(port.home < 0 ? rows.strides.data() : std::data(inputs[port.home].strides), max_rank,
                  std::begin(outputs[i].strides));
    }
  });
}

kiln_status kiln_engine_run(kiln_engine* engine, const kiln_tensor* inputs, const kiln_tensor* outputs,
                            void* stream) {
  return attempt([&] {
    require(engine);
    const Blueprint& blueprint = blueprint_of(engine);
    engine->engine->run(tensors_of(inputs, blueprint.inputs), tensors_of(outputs, blueprint.outputs),
                        static_cast<Stream>(stream));
  });
}
