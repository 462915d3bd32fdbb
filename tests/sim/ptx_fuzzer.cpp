// libFuzzer's entry: any text is refused, or runs to its end or to a report, touching only its own buffer.
#include <array>
#include <cctype>
#include <random>
#include <string>
#include <vector>

#include "kiln/error.h"
#include "kiln/simulator.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t limit);

// Changed bytes seldom get past the parser, so most mutations swap one word for another of its kind.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t limit,
                                               unsigned seed) {
  std::minstd_rand random(seed);
  if (size == 0 || random() % 4 == 0) return LLVMFuzzerMutate(data, size, limit);
  std::string text(data, data + size);
  const std::string pool =
      text +
      " 0 1 7 31 64 255 4096 0x7FFFFFFF 0xFFFFFFFF 0x8000000000000000 .s8 .u16 .s64 .f64 .b128 .pred "
      ".f16x2 .e2m1x2 .tf32 .e5m2 .v8 .local .param .x4 .x128 .sat .cta_group::2 .kind::i8 .kind::f8f6f4 rem "
      "shl shr min "
      "abs bfind popc szext sad sqrt copysign testp red mul24 stmatrix ";
  const auto word_at = [&](const std::string& in) {
    const auto inside = [](unsigned char c) {
      return std::isalnum(c) != 0 || c == '_' || c == ':' || c == '%';
    };
    std::size_t begin = random() % in.size();
    std::size_t end = begin;
    while (begin > 0 && inside(in[begin - 1])) --begin;
    while (end < in.size() && inside(in[end])) ++end;
    const bool is_number = begin < end && std::isdigit(static_cast<unsigned char>(in[begin])) != 0;
    return std::tuple(begin, end - begin,
                      begin > 0 && in[begin - 1] == '.' ? 2 : static_cast<int>(is_number));
  };
  const auto [at, length, kind] = word_at(text);
  for (int attempt = 0; attempt < 20; ++attempt) {
    const auto [from, count, other_kind] = word_at(pool);
    if (other_kind != kind || count == 0) continue;
    text.replace(at, length, pool, from, count);
    break;
  }
  return text.copy(reinterpret_cast<char*>(data), limit);
}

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
