// What is known at compile time of the positions at which a slice reads.
#pragma once

#include <functional>

#include "compiler/dialect/queries.h"

namespace kiln::compiler {

/// Computes int32 tiles of coordinates at a number of points.
class Positions {
 public:
  /// Gives each point's distance from the start of a range.
  using Coordinates = std::function<std::function<int(int point)>(tile::RangeOp)>;

  Positions(int points, Coordinates coordinates) : points_(points), coordinates_(std::move(coordinates)) {}

  /// The element at each point; none if only the device knows them.
  std::vector<int> operator()(Value tile);

 private:
  int points_;
  Coordinates coordinates_;
  llvm::DenseMap<Value, std::vector<int>> known_;
};

/// The layout of a slice's result in which each thread reads only what it holds in `source`. There is one
/// only for a renaming, a reshape, or a part that is taken at even steps.
std::optional<Layout> layout_in_place(tile::SliceOp slice, const Layout& source);

}  // namespace kiln::compiler
