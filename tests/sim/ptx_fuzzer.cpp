// libFuzzer's entry: any text is refused, or runs to its end or to a report, touching only its own buffer.
#include <array>
#include <vector>

#include "kiln/error.h"
#include "kiln/simulator.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace kiln;
  const auto discard = [](const std::string&) {};
  const auto device = make_simulator(
      {.seed = size % 3, .max_steps = 5000, .foreign = true, .warn = discard, .print = discard});
  struct alignas(128) {
    TensorMap map;
    std::array<char, 4096> bytes;
  } buffer{};
  device->encode({buffer.bytes.data(), bf16, 2, {64, 32}, {0, 128}, {64, 8}, 128}, buffer.map);
  // The parameter may be declared as large as a kernel's parameters can be.
  std::vector<void*> value(4096, &buffer);
  std::array<void*, 1> parameters{value.data()};
  const std::array<MemoryRange, 1> memory{{{"buffer", &buffer, sizeof buffer, true}}};
  try {
    device->load({.ptx = {reinterpret_cast<const char*>(data), size}})
        ->launch({{4, 1, 1}, {128, 1, 1}, {2, 1, 1}, 4096}, parameters, memory, nullptr);
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
