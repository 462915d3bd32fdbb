// A model's weights and its paged cache on the device, and a batch of sequences that it continues.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "step.h"

namespace llama {

struct Config {
  int layers = 0, hidden = 0, inter = 0, heads = 0, kv = 0, depth = 0, vocabulary = 0;
  int context = 0;  ///< The most tokens of a sequence.
  double eps = 0;
  bool tied = false;                ///< The embedding is the head too.
  std::vector<double> frequencies;  ///< Of the rotary embedding.
};

/// Gives a tensor on the device, by its name in a checkpoint and the sizes that it must have.
using Source = std::function<Array(const std::string& name, const Shape& sizes)>;

class Model {
 public:
  Model(const Config& config, const Source& source, bool int4)
      : config_(config),
        pages_each_((config.context + page_size - 1) / page_size),
        cache_(bf16, {config.layers, most_sequences * pages_each_, 2 * config.kv, page_size, config.depth}),
        embedding_(bf16, {config.vocabulary, config.hidden}),
        head_(config.tied ? embedding_ : Array(bf16, {config.vocabulary, config.hidden})),
        norms_(bf16, {(2 * config.layers) + 1, config.hidden}),
        frequencies_(Array::from(fp32, {config.depth / 2}, config.frequencies)),
        qkv_(config.layers, (config.heads + (2 * config.kv)) * config.depth, config.hidden, int4),
        out_(config.layers, config.hidden, config.heads * config.depth, int4),
        gate_up_(config.layers, 2 * config.inter, config.hidden, int4),
        down_(config.layers, config.hidden, config.inter, int4),
        step_(jit(Step{config.heads, config.eps}, "llama_step")),
        few_(jit(Step{config.heads, config.eps, /*by_sums=*/true}, "llama_step").with("stream=on")) {
    load(source);
  }

  /// Prefills up to `most_sequences` prompts, and draws the first token after each.
  void start(const std::vector<std::vector<int>>& prompts, double temperature, int seed) {
    if (prompts.empty() || prompts.size() > most_sequences) throw UserError("a batch has 1 to 8 prompts");
    std::vector<std::array<int, fields>> columns;
    std::vector<double> lasts;
    longest_ = 0;
    for (const std::vector<int>& prompt : prompts) {
      if (prompt.empty() || std::ssize(prompt) > config_.context) {
        throw UserError("a prompt has " + std::to_string(prompt.size()) +
                        " tokens, but the context takes 1 to " + std::to_string(config_.context));
      }
      for (int at = 0; const int id : prompt) {
        if (id < 0 || id >= config_.vocabulary)
          throw UserError("the token " + std::to_string(id) + " is not in the vocabulary");
        columns.push_back({id, at++, static_cast<int>(lasts.size())});
      }
      lasts.push_back(static_cast<double>(columns.size() - 1));
      longest_ = std::max(longest_, static_cast<int>(prompt.size()));
    }
    const std::int64_t batch = std::ssize(prompts);
    rows_ = Array(int32, {fields, std::ssize(columns)});
    rows_.upload([&](const Coordinates& at) { return columns[at[1]].at(at[0]); });
    // A server would take pages from a free list as its sequences grow. Here they are dealt in turn.
    pages_ = Array(int32, {batch, pages_each_});
    pages_.upload([&](const Coordinates& at) { return static_cast<double>((at[1] * batch) + at[0]); });
    lasts_ = Array::from(int32, {batch}, lasts);
    temperature_ = temperature;
    seed_ = seed;
    launch(step_);
    decode_ = (suits_sums(batch) ? few_ : step_).with(keys_);
    rows_ = rows_.slice(1, 0, batch);
    lasts_.upload([](const Coordinates& at) { return static_cast<double>(at[0]); });
  }

  [[nodiscard]] bool has_room() const { return longest_ < config_.context; }

  /// Draws one more token for each sequence, in one launch.
  void advance(Stream stream = nullptr) {
    if (!has_room()) throw UserError("a sequence has filled the context");
    ++longest_;
    launch(decode_.on(stream));
  }

  /// The latest of each sequence. Waits for the device.
  [[nodiscard]] std::vector<double> tokens() const { return rows_.select(0, token).download().values(); }

  /// Pins schedule keys for decoding, from the next `start` on.
  void schedule(std::string_view keys) { keys_ = keys; }

  /// What a decoded token reads of the weights.
  [[nodiscard]] std::size_t weight_bytes() const {
    std::size_t bytes = head_.tensor().extent();
    for (const Stack* stack : {&qkv_, &out_, &gate_up_, &down_})
      bytes += stack->values.tensor().extent() + stack->scales.tensor().extent();
    return bytes;
  }

 private:
  static constexpr int page_size = 16;

  /// One matrix of each layer.
  struct Stack {
    Stack(int layers, int rows, int width, bool int4)
        : columns(width),
          values(int4 ? uint8 : bf16, {layers, rows, int4 ? width / 2 : width}),
          scales(bf16, {layers, rows, int4 ? width / int4_group : 0}) {
      if (int4 && width % int4_group != 0)
        throw UserError("int4 needs widths that are multiples of 64, not " + std::to_string(width));
    }
    int columns;
    Array values, scales;
  };

  /// Sums read the weights again for each sequence, which only small or packed matrices can afford.
  [[nodiscard]] bool suits_sums(std::int64_t batch) const {
    const bool is_small = batch * config_.hidden * config_.inter <= 10'000'000;
    return batch <= (is_small ? 4 : down_.values.tensor().dtype == uint8 ? 2 : 1);
  }

  void load(const Source& source) {
    const Kernel copy = jit(place);
    const Array none(bf16, {0, 0});
    const auto load_norm = [&](const std::string& name, int index) {
      copy(source(name, {config_.hidden}).broadcast(0, 1), norms_.slice(0, index, index + 1), none, 0);
    };
    copy(source("model.embed_tokens.weight", {config_.vocabulary, config_.hidden}), embedding_, none, 0);
    if (!config_.tied) copy(source("lm_head.weight", {config_.vocabulary, config_.hidden}), head_, none, 0);
    load_norm("model.norm.weight", 2 * config_.layers);
    const int queries = config_.heads * config_.depth, keys = config_.kv * config_.depth;
    for (int layer = 0; layer < config_.layers; ++layer) {
      const std::string prefix = "model.layers." + std::to_string(layer) + ".";
      const auto load_rows = [&](const char* name, const Stack& stack, int first, int count, int depth = 0) {
        const auto own = [&](const Array& all) {
          return all.select(0, layer).slice(0, first, first + count);
        };
        copy(source(prefix + name + "_proj.weight", {count, stack.columns}), own(stack.values),
             own(stack.scales), depth);
      };
      load_norm(prefix + "input_layernorm.weight", 2 * layer);
      load_norm(prefix + "post_attention_layernorm.weight", (2 * layer) + 1);
      load_rows("self_attn.q", qkv_, 0, queries, config_.depth);
      load_rows("self_attn.k", qkv_, queries, keys, config_.depth);
      load_rows("self_attn.v", qkv_, queries + keys, keys);
      load_rows("self_attn.o", out_, 0, config_.hidden);
      load_rows("mlp.gate", gate_up_, 0, config_.inter);
      load_rows("mlp.up", gate_up_, config_.inter, config_.inter);
      load_rows("mlp.down", down_, 0, config_.hidden);
    }
  }

  void launch(const Kernel& kernel) const {
    kernel(rows_, lasts_, pages_, cache_, embedding_, head_, norms_, frequencies_, qkv_.values, qkv_.scales,
           out_.values, out_.scales, gate_up_.values, gate_up_.scales, down_.values, down_.scales,
           temperature_, seed_);
  }

  Config config_;
  int pages_each_;
  Array cache_, embedding_, head_, norms_, frequencies_;
  Stack qkv_, out_, gate_up_, down_;
  Kernel step_, few_, decode_ = step_;
  std::string keys_ = "launches=one";

  Array rows_{int32, {0}}, lasts_{int32, {0}}, pages_{int32, {0}};
  int longest_ = 0;
  double temperature_ = 0;
  int seed_ = 0;
};

}  // namespace llama
