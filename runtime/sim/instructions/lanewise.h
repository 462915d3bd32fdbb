#pragma once

#include "runtime/sim/decoder.h"
#include "runtime/sim/warp.h"

namespace kiln::sim {

/// Makes the instruction set `result` to `function(sources...)` in each active lane.
template <class Function, class... Rows>
void lanewise(Decoder& decoder, Row result, Function function, Rows... sources) {
  decoder.instruction.run = [=](Warp& warp, Mask lanes) {
    const auto apply = [&](const auto&... in) {
      Lanes& out = warp.write(result);
      if (lanes == all_lanes) {
        // A local copy cannot overlap the sources, so this loop vectorizes.
        Lanes values;
        const Function local = function;
        for (int lane = 0; lane < warp_size; ++lane) values[lane] = static_cast<u64>(local(in[lane]...));
        out = values;
      } else {
        for (const int lane : LanesOf(lanes)) out[lane] = static_cast<u64>(function(in[lane]...));
      }
    };
    apply(warp.read(sources)...);
    return Flow::next;
  };
}

/// The same for operands of the form `d, a, b, ...`, with `Count` sources of one type.
template <int Count, class Function>
void compute(Decoder& decoder, Type type, Function function) {
  const Row result = decoder.destination();
  std::array<Row, Count> rows{};
  for (Row& row : rows) row = decoder.source(type);
  std::apply([&](auto... sources) { lanewise(decoder, result, function, sources...); }, rows);
}

/// For instructions that change nothing in a simulator, such as prefetches.
inline void no_effect(Decoder& decoder) {
  decoder.instruction.run = [](Warp&, Mask) { return Flow::next; };
}

/// Makes `body(warp)` the instruction, once the whole warp has reached it, as `.sync.aligned` requires.
template <class Body>
void whole_warp(Decoder& decoder, Body body) {
  decoder.instruction.run = [body](Warp& warp, Mask lanes) {
    if (!warp.converged()) return Flow::blocked;
    if (lanes != all_lanes)
      warp.fault(first_lane(lanes), "divergent warp: all 32 lanes must run this instruction");
    return body(warp);
  };
}

}  // namespace kiln::sim
