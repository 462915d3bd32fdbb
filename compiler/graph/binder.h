// Reduces a task to as few dimensions as its views allow, and leaves out of each operand those that it lacks.
#pragma once

#include "compiler/graph/recipe.h"

namespace kiln::graph {

void append(View& view, std::int64_t size, std::int64_t stride);

/// Puts the dimensions in the order of `groups`, and collapses each group. Returns the rank of the last.
int regroup(std::vector<View>& views, const std::vector<Shape>& groups);

/// Tiles have the last two dimensions. Those should be the ones along which the result and the first operand
/// are dense.
void arrange_for_tiles(std::vector<View>& views);

/// A task on its way to a `Binding`.
struct Binder {
  const Task& task;
  std::span<const Buffer> buffers;
  std::vector<Slot> slots;  ///< The operands, and then the result.
  std::vector<View> views;  ///< Of the slots, over the domain.
  Recipe recipe;
  std::vector<std::variant<Slot, Argument>> arguments;

  [[nodiscard]] int rank() const { return static_cast<int>(views[0].sizes.size()); }
  /// The value of slot `i`, if that is a constant of one element.
  [[nodiscard]] std::optional<long double> single_value(std::size_t i) const;

  /// Passes slot `i` with the dimensions along which it varies, those of `kept`, and then `own`.
  void add_tensor(std::size_t i, Access access, const Shape& kept = {}, const View& own = {});
  void add_scalar(const Argument& argument);
  /// A single constant goes by value, so that its value is no part of the kernel.
  void add_input(std::size_t i, const Shape& kept = {}, const View& own = {});
  /// Passes the inputs from slot `first` on, and the result.
  void add_rest(std::size_t first);
};

void bind_attention(Binder& binder, DType precision);
void bind_window(Binder& binder, DType precision);
void bind_gather(Binder& binder);
/// Also a bag.
void bind_take(Binder& binder, bool any_size);
void bind_scatter(Binder& binder);
/// A scan or a sort.
void bind_row(Binder& binder);

}  // namespace kiln::graph
