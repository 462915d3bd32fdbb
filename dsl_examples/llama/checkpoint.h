// Reads a folder as Hugging Face's transformers saves it: config.json and one or more .safetensors files.
#pragma once

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <numbers>

// With this, an error names its key.
#define JSON_DIAGNOSTICS 1
#include <nlohmann/json.hpp>

#include "model.h"

namespace llama {

class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& folder) : folder_(folder) {
    const std::filesystem::path path = folder / "config.json";
    std::ifstream file(path);
    if (!file) throw UserError("cannot read " + path.string());
    naming(path, [&] { read_config(Json::parse(file)); });
    for (const auto& entry : std::filesystem::directory_iterator(folder))
      if (entry.path().extension() == ".safetensors")
        naming(entry.path(), [&] { read_header(entry.path()); });
  }

  /// As a `Source`.
  Array operator()(const std::string& name, const Shape& sizes) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) throw UserError(folder_.string() + " has no tensor " + name);
    const Stored& stored = found->second;
    const std::map<std::string, DType> types{{"BF16", bf16}, {"F16", fp16}, {"F32", fp32}};
    if (!types.contains(stored.dtype))
      throw UserError(name + " is " + stored.dtype + ", not BF16, F16 or F32");
    if (stored.sizes != sizes)
      throw UserError(name + " has the shape " + Json(stored.sizes).dump() + ", but config.json asks for " +
                      Json(sizes).dump());
    const Array array(types.at(stored.dtype), sizes);
    if (stored.bytes != array.tensor().extent())
      throw UserError(name + " has too few or too many bytes for its shape");
    std::vector<char> bytes(stored.bytes);
    if (!std::ifstream(stored.file, std::ios::binary)
             .seekg(stored.offset)
             .read(bytes.data(), std::ssize(bytes)))
      throw UserError("cannot read " + stored.file.string());
    array.device()->copy(array.tensor().data, bytes.data(), bytes.size());
    return array;
  }

  Config config;
  std::vector<int> stops;  ///< The tokens that end a sequence.

 private:
  using Json = nlohmann::json;
  struct Stored {
    std::filesystem::path file;
    std::string dtype;
    Shape sizes;
    std::streamoff offset = 0;
    std::size_t bytes = 0;
  };

  static void naming(const std::filesystem::path& path, const std::function<void()>& read) {
    try {
      read();
    } catch (const std::exception& error) {
      throw UserError(path.string() + ": " + error.what());
    }
  }

  void read_config(Json json) {
    for (const char* key : {"rope_scaling", "rope_parameters", "sliding_window", "head_dim",
                            "num_key_value_heads", "eos_token_id"})
      if (json.contains(key) && json[key].is_null()) json.erase(key);
    const std::string type = json.at("model_type");
    if (type != "llama" && type != "mistral")
      throw UserError("the architecture " + type + " is not supported; llama and mistral are");
    for (const char* key : {"attention_bias", "mlp_bias"})
      if (json.value(key, false)) throw UserError(std::string(key) + " is not supported");
    if (json.value("hidden_act", "silu") != "silu") throw UserError("hidden_act must be silu");
    const auto size = [&](const char* key, std::optional<int> usual = {}) {
      const double value = usual && !json.contains(key) ? *usual : json.at(key).get<double>();
      if (value < 1 || value > 1 << 24 || value != std::floor(value))
        throw UserError(std::string(key) + " must be 1 to 2^24");
      return static_cast<int>(value);
    };
    config = {.layers = size("num_hidden_layers"),
              .hidden = size("hidden_size"),
              .inter = size("intermediate_size"),
              .heads = size("num_attention_heads"),
              .vocabulary = size("vocab_size"),
              // Within its first window, a sliding one hides nothing.
              .context = std::min(size("max_position_embeddings"), size("sliding_window", 1 << 24)),
              .eps = json.value("rms_norm_eps", 1e-6),
              .tied = json.value("tie_word_embeddings", false)};
    config.kv = size("num_key_value_heads", config.heads);
    config.depth = size("head_dim", config.hidden / config.heads);
    if (config.heads % config.kv != 0 || config.depth % 2 != 0)
      throw UserError("num_key_value_heads must divide num_attention_heads, and head_dim must be even");
    const Json rope = json.value("rope_parameters", json.value("rope_scaling", Json::object()));
    for (int i = 0; i < config.depth; i += 2)
      config.frequencies.push_back(scaled(
          std::pow(rope.value("rope_theta", json.value("rope_theta", 1e4)), -1.0 * i / config.depth), rope));
    const Json ends = json.value("eos_token_id", Json::array());
    stops = ends.is_array() ? ends.get<std::vector<int>>() : std::vector{ends.get<int>()};
  }

  /// Llama 3 slows the rotations that turn few times within its first context, and leaves those that turn
  /// often.
  static double scaled(double frequency, const Json& rope) {
    const std::string type = rope.value("rope_type", rope.value("type", "default"));
    if (type == "default") return frequency;
    if (type != "llama3")
      throw UserError("the rope_type " + type + " is not supported; default and llama3 are");
    const double turns =
        frequency * rope.at("original_max_position_embeddings").get<double>() / (2 * std::numbers::pi);
    const double low = rope.at("low_freq_factor"), high = rope.at("high_freq_factor"),
                 factor = rope.at("factor");
    return std::lerp(frequency / factor, frequency, std::clamp((turns - low) / (high - low), 0.0, 1.0));
  }

  /// A file holds the length of its header, that header in JSON, and then the tensors.
  void read_header(const std::filesystem::path& path) {
    constexpr std::uint64_t longest_header = 100'000'000;
    const std::uint64_t size = std::filesystem::file_size(path);
    std::ifstream file(path, std::ios::binary);
    std::uint64_t length = 0;
    if (!file.read(reinterpret_cast<char*>(&length), sizeof length) ||
        length > std::min(size - sizeof length, longest_header))
      throw UserError("it is truncated, or no safetensors file");
    std::string text(length, ' ');
    file.read(text.data(), std::ssize(text));
    const std::uint64_t start = sizeof length + length;
    for (const Json header = Json::parse(text); const auto& item : header.items()) {
      if (item.key() == "__metadata__") continue;
      const auto [begin, end] = item.value().at("data_offsets").get<std::array<std::uint64_t, 2>>();
      if (begin > end || end > size - start)
        throw UserError("it is truncated, and " + item.key() + " lies past its end");
      tensors_[item.key()] = {path, item.value().at("dtype"), item.value().at("shape"),
                              static_cast<std::streamoff>(start + begin), end - begin};
    }
  }

  std::filesystem::path folder_;
  std::map<std::string, Stored> tensors_;
};

}  // namespace llama
