// The model of dsl_examples/engine, and its stored engine, which has batch=2 past=0..63:16 and is in place.
#pragma once

#include <array>

#include "kiln/graph.h"
#include "tests/fixtures.h"

namespace kiln::test {

inline constexpr const char* cache_model = KILN_FIXTURES "/engine/cache.onnx";
inline constexpr const char* stored_engine = KILN_FIXTURES "/engine/cache.sm_90a.engine";

/// The model's tensors, with a cache that has `room` rows.
struct Decoding {
  static constexpr std::int64_t batch = 2;
  static constexpr std::int64_t width = 8;
  static constexpr std::int64_t room = 70;

  explicit Decoding(const std::shared_ptr<Device>& device)
      : x(Array::integers(fp32, {batch, 1, width}, 3, 1, device)),
        cache(Array::integers(fp32, {batch, room, width}, 3, 2, device)),
        scores(fp32, {batch * room}, device) {}

  [[nodiscard]] std::array<Tensor, 2> inputs(std::int64_t past) const {
    return {x.tensor(), cache.tensor().slice(1, 0, past)};
  }
  [[nodiscard]] std::array<Tensor, 2> outputs(std::int64_t past) const {
    return {Tensor::row_major(scores.tensor().data, fp32, {batch, past + 1}),
            cache.tensor().slice(1, 0, past + 1)};
  }

  Array x;
  Array cache;
  Array scores;
};

}  // namespace kiln::test
