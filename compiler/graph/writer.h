// What the kernels of a graph are written with.
#pragma once

#include <map>

#include "compiler/graph/recipe.h"
#include "kiln/language.h"

namespace kiln::graph {

using Indices = std::vector<kiln::Operand>;

template <class Tensor>
auto element(const Tensor& tensor, const Indices& at) {
  switch (at.size()) {
    case 0: return tensor(0);
    case 1: return tensor(at[0]);
    case 2: return tensor(at[0], at[1]);
    case 3: return tensor(at[0], at[1], at[2]);
    case 4: return tensor(at[0], at[1], at[2], at[3]);
    case 5: return tensor(at[0], at[1], at[2], at[3], at[4]);
    default: return tensor(at[0], at[1], at[2], at[3], at[4], at[5]);
  }
}

inline Indices with(Indices at, const kiln::Operand& index) {
  at.push_back(index);
  return at;
}

/// The type in which the tile language computes on this one.
inline DType wide(DType dtype) { return is_float(dtype) ? fp32 : dtype == int64 ? int64 : int32; }

Tile compute(const Step& step, const std::vector<Tile>& arguments);

/// `full`, for one or two axes.
Tile spread(std::span<const Axis> axes, const kiln::Operand& value, DType dtype);

/// What a reduction of this type starts from.
Tile identity(Function reduction, DType dtype, std::span<const Axis> axes);

/// The values of a chain's inputs and steps. Each is traced when it is first asked for.
class Terms {
 public:
  Terms(const Chain& chain, int inputs, std::function<Tile(int)> load)
      : chain_(chain), inputs_(inputs), load_(std::move(load)) {}

  void set(int term, const Tile& value) { known_.emplace(term, value); }
  Tile operator[](int term);
  Tile result() { return (*this)[chain_.empty() ? 0 : inputs_ + static_cast<int>(chain_.size()) - 1]; }

 private:
  const Chain& chain_;
  int inputs_;
  std::function<Tile(int)> load_;
  std::map<int, Tile> known_;
};

/// A recipe's parameters, by coordinates in its domain.
struct Writer {
  using Body = std::function<void(const Indices&, std::span<const Axis>)>;

  /// The recipe's parameters start at the kernel's `start`.
  Writer(const Recipe& written, int start)
      : recipe(written), first(start), operands(static_cast<int>(written.parameters.size()) - 1) {}

  [[nodiscard]] detail::Position position(int parameter) const { return {first + parameter}; }
  [[nodiscard]] In input(int parameter) const { return In(position(parameter)); }
  [[nodiscard]] Indices indices(int parameter, const Indices& at) const;
  /// `own` indexes the dimensions that the tensor has after the domain's.
  [[nodiscard]] Tile load(int parameter, const Indices& at, const Indices& own = {}) const;
  void store(const Indices& at, const Tile& value) const;
  [[nodiscard]] Terms terms(const Indices& at) const;
  /// The first terms, one for each part, are left to be set.
  [[nodiscard]] Terms epilogue(const Indices& at) const;
  /// Stores what the epilogue makes of `value`.
  void finish(const Indices& at, const Tile& value) const;
  [[nodiscard]] Tile size(int dimension) const;
  /// The coordinates along the first `count` dimensions, from an index that counts through them all.
  [[nodiscard]] Indices unflattened(const Axis& flat, int count) const;

  /// Runs `body` over the first `rank` dimensions. Tiles have up to `tiled` of them, and one coordinate of
  /// the rest.
  void over(int rank, int tiled, const Body& body) const;

  const Recipe& recipe;
  int first;
  int operands;
};

void write_attention(const Writer& writer);
void write_window(const Writer& writer);
void write_stencil(const Writer& writer);
void write_take(const Writer& writer);
void write_bag(const Writer& writer);
void write_scatter(const Writer& writer);
void write_scan(const Writer& writer);
void write_sort(const Writer& writer);

}  // namespace kiln::graph
