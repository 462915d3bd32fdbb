// Which tiles of earlier phases a tile must follow: those that write what it reads, and those that read or
// write what it writes.
#pragma once

#include <optional>
#include <vector>

#include "compiler/lower/joined_phases.h"
#include "compiler/phases/sequence.h"

namespace kiln::compiler {

/// Along one dimension of a tensor, the tile at place `p` of an axis of its domain stays within the elements
/// from `p * pitch + first` to `p * pitch + last`.
struct Reach {
  int axis = 0;
  std::int64_t pitch = 1;
  std::int64_t first = 0;
  std::int64_t last = 0;
};

/// A load or a store.
struct Touch {
  int argument = 0;
  bool writes = false;
  std::vector<std::optional<Reach>> dimensions;
};
using Touches = std::vector<Touch>;

/// Of a phase whose plan has just been attached.
Touches touches_of(tile::KernelOp kernel);

/// For each phase. A wait that another implies is left out.
std::vector<std::vector<Wait>> waits_of(ArrayRef<Touches> phases, const Sequence& sequence);

}  // namespace kiln::compiler
