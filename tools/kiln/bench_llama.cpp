// The time of one decoded token in the example engine, with seeded weights.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "dsl_examples/llama/model.h"
#include "tools/kiln/bench.h"

namespace kiln::cli {
namespace {

constexpr int cached_tokens = 512;
constexpr int replays = 7;
constexpr int tokens_in_a_replay = 4;

struct Subject {
  std::string name;
  llama::Config config;
  bool int4 = false;
  std::size_t batch = 1;
};

std::vector<Subject> subjects() {
  const llama::Config large{
      .layers = 16, .hidden = 2048, .inter = 8192, .heads = 32, .kv = 8, .vocabulary = 128256};
  const llama::Config small{
      .layers = 30, .hidden = 576, .inter = 1536, .heads = 9, .kv = 3, .vocabulary = 49152};
  std::vector<Subject> all{{"Llama-3.2-1B bf16", large},
                           {"Llama-3.2-1B int4", large, true},
                           {"SmolLM2-135M bf16", small},
                           {"Llama-3.2-1B bf16 batch=8", large, false, 8}};
  for (Subject& subject : all) {
    llama::Config& config = subject.config;
    config.depth = 64;
    config.context = 2 * cached_tokens;
    config.eps = 1e-5;
    config.tied = true;
    for (int i = 0; i < config.depth; i += 2)
      config.frequencies.push_back(std::pow(5e5, -1.0 * i / config.depth));
  }
  return all;
}

}  // namespace

void measure_llama(const std::vector<Variant>& variants, const std::function<void(const Timing&)>& row) {
  std::vector<int> prompt(cached_tokens);
  std::iota(prompt.begin(), prompt.end(), 0);
  for (const Subject& subject : subjects()) {
    std::uint64_t seed = 0;
    llama::Model model(
        subject.config,
        [&](const std::string&, const Shape& sizes) { return Array::random(bf16, sizes, ++seed); },
        subject.int4);
    for (const Variant& variant : variants) {
      const std::string keys = Schedule::parse("launches=one").with(Schedule::parse(variant.schedule)).str();
      model.schedule(keys);
      model.start(std::vector(subject.batch, prompt), 0, 0);
      model.advance();
      const std::unique_ptr<Recording> recording = default_device()->record([&](Stream stream) {
        for (int token = 0; token < tokens_in_a_replay; ++token) model.advance(stream);
      });
      recording->replay();
      std::array<double, replays> times{};
      for (double& time : times) time = recording->replay() / tokens_in_a_replay;
      std::ranges::sort(times);
      row({subject.name, variant.label.empty() ? "kiln" : "kiln " + variant.label, times[replays / 2], 0,
           static_cast<double>(model.weight_bytes()), keys});
    }
  }
}

}  // namespace kiln::cli
