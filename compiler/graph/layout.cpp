// Views cost nothing: a consumer reads through them. Going backward, a producer also writes through them,
// straight into the output, the concatenation or the reshaped tensor that wants its result. Only what is left
// is copied.
#include "compiler/graph/layout.h"

#include <algorithm>
#include <array>
#include <map>

#include "compiler/graph/callee.h"
#include "compiler/graph/constant.h"
#include "compiler/graph/packing.h"
#include "compiler/jit/repack.h"

namespace kiln::graph {
namespace {

constexpr std::size_t most_copies = 24;
constexpr std::int64_t most_pieces = 256;

bool same_place(const Slot& a, const Slot& b) { return a.buffer == b.buffer && a.view.same_as(b.view); }

bool is_row_major(const View& view) {
  View rows = View::row_major(view.sizes);
  rows.offset = view.offset;
  return view.same_as(rows);
}

/// Copies share a launch if one loop over the largest sizes wastes little on each.
bool are_alike(const Shape& a, const Shape& b) {
  if (a.size() != b.size()) return false;
  int differences = 0;
  for (std::size_t i = 0; i < a.size(); ++i) differences += a[i] != b[i];
  return differences <= 1;
}

/// For each node, whether it is a matrix that nothing but products multiply.
std::vector<bool> only_factors(const Listing& listing) {
  std::vector<bool> all;
  for (const Node& node : listing.nodes) {
    for (std::size_t i = 0; i < node.operands.size(); ++i)
      if (node.kind != Kind::dot || i > 1) all[node.operands[i]] = false;
    all.push_back(node.shape.size() >= 2);
  }
  return all;
}

class Planner {
 public:
  Planner(const Listing& listing, const Ends& ends)
      : listing_(listing),
        ends_(ends),
        slots_(listing.nodes.size()),
        orders_(orders_of(listing)),
        only_factors_(only_factors(listing)) {}

  Layout run() {
    std::vector<Slot> outputs;
    std::vector<Slot> targets;  // Scratch, for an output that would overwrite what is still needed.
    for (int position = 0; const int output : listing_.outputs) {
      const Node& node = listing_.nodes[output];
      const auto given = ends_.outputs.find(position);
      const Ends::Output place =
          given == ends_.outputs.end() ? Ends::Output{View::row_major(node.shape)} : given->second;
      outputs.push_back(
          {add({Buffer::Role::output, static_cast<std::size_t>(position++)}), node.dtype, place.view});
      if (place.home >= 0) homes_[place.home] = outputs.back().buffer;
      targets.push_back(place.home < 0 || is_harmless(output, place) ? outputs.back() : scratch(node));
      steer(output, targets.back());
    }
    for (int i = static_cast<int>(slots_.size()); i-- > 0;) steer_operands(i);
    for (int i = 0; i < std::ssize(slots_); ++i) place(i);
    for (const bool last : {false, true}) {
      open_copies_ = layout_.tasks.size();
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        const Node& node = listing_.nodes[listing_.outputs[i]];
        if (count_of(node.shape) > 0)
          copy(last ? targets[i] : *slots_[listing_.outputs[i]], last ? outputs[i] : targets[i], node);
      }
    }
    return std::move(layout_);
  }

 private:
  /// Whether the output can be written as it is computed, although it starts where an input does.
  [[nodiscard]] bool is_harmless(int output, const Ends::Output& place) const {
    const View& input = ends_.inputs[place.home];
    const std::optional<Overwrite> overwrite = overwrite_of(listing_, output);
    if (!overwrite || overwrite->position != place.home) return count_of(input.sizes) == 0;
    const std::int64_t axis = overwrite->growth;
    return input.same_as(axis < 0 ? place.view : place.view.sliced(axis, 0, input.sizes[axis]));
  }

  int add(Buffer buffer) {
    layout_.buffers.push_back(std::move(buffer));
    return static_cast<int>(layout_.buffers.size()) - 1;
  }

  static std::size_t bytes_of(const View& view, DType dtype) {
    std::int64_t count = 1;
    for (std::size_t d = 0; d < view.sizes.size(); ++d)
      count = std::max(count, view.sizes[d] * view.strides[d]);
    return static_cast<std::size_t>(count) * size_of(dtype);
  }

  Slot scratch(DType dtype, const View& view) { return {add({.bytes = bytes_of(view, dtype)}), dtype, view}; }
  Slot scratch(const Node& node) { return scratch(node.dtype, View::row_major(node.shape)); }

  /// For a node that computes its elements.
  Slot result(int index) {
    const Node& node = listing_.nodes[index];
    if (orders_[index]) return scratch(node.dtype, *orders_[index]);
    // TMA needs aligned rows. Their pitch would be no formula of a length that varies.
    Shape room = node.shape;
    if (only_factors_[index] && !ends_.any_size && room.back() > 8 &&
        room.back() * size_of(node.dtype) % 16 != 0)
      room.back() = detail::aligned_pitch(room.back(), node.dtype);
    return scratch(node.dtype, {node.shape, View::row_major(room).strides});
  }

  /// Has whatever computes a node's elements write them to `slot`, if it can and has no place yet.
  void steer(int index, Slot slot) {
    for (;; index = listing_.nodes[index].operands[0]) {
      const Node& node = listing_.nodes[index];
      if (node.kind == Kind::transpose) {
        Shape inverse(node.numbers.size());
        for (std::int64_t i = 0; i < std::ssize(inverse); ++i) inverse[node.numbers[i]] = i;
        slot.view = slot.view.permuted(inverse);
      } else if (node.kind == Kind::reshape) {
        const auto view = slot.view.reshaped(listing_.nodes[node.operands[0]].shape);
        if (!view) return;
        destinations_.try_emplace(index, slot);
        slot.view = *view;
      } else {
        if (node.kind == Kind::result && is_row_major(slot.view))
          results_.try_emplace({node.operands[0], node.numbers[0]}, slot);
        if (node.kind > Kind::constant && node.kind < Kind::call && !slots_[index]) slots_[index] = slot;
        return;
      }
    }
  }

  template <class Visit>
  void for_parts(int index, Visit visit) {
    const Node& node = listing_.nodes[index];
    const Slot whole = *slots_[index];
    const std::int64_t axis = node.numbers[0];
    std::int64_t start = 0;
    for (const int part : node.operands) {
      const std::int64_t length = listing_.nodes[part].shape[axis];
      visit(part, Slot{whole.buffer, whole.dtype, whole.view.sliced(axis, start, length)});
      start += length;
    }
  }

  void steer_operands(int index) {
    const Node& node = listing_.nodes[index];
    if (node.kind == Kind::concat) {
      if (!slots_[index]) slots_[index] = result(index);
      for_parts(index, [&](int part, const Slot& slot) { steer(part, slot); });
    }
    if (node.kind == Kind::call) {
      for (const int operand : node.operands) steer(operand, scratch(listing_.nodes[operand]));
    }
    if (node.kind != Kind::reshape) return;
    const Node& source = listing_.nodes[node.operands[0]];
    if (source.kind != Kind::transpose) return;
    const View transposed =
        View::row_major(listing_.nodes[source.operands[0]].shape).permuted(source.numbers);
    if (!transposed.reshaped(node.shape)) steer(index, scratch(node));
  }

  /// `inner` is dense. If `padded`, rows along it start where loads are fastest.
  Slot constant(const ConstantPointer& constant, std::size_t inner, bool padded) {
    Shape sizes = constant->shape();
    View view = View::row_major(sizes);
    if (!sizes.empty()) {
      std::swap(sizes[inner], sizes.back());
      if (padded) sizes.back() = detail::aligned_pitch(sizes.back(), constant->dtype());
      view.strides = View::row_major(sizes).strides;
      std::swap(view.strides[inner], view.strides.back());
    }
    const auto bytes = static_cast<std::size_t>(count_of(sizes)) * size_of(constant->dtype());
    return {add({Buffer::Role::constant, 0, bytes, constant, view}), constant->dtype(), view};
  }

  void copy(const Slot& from, const Slot& to, const Node& node) {
    if (count_of(to.view.sizes) == 0 || same_place(from, to) || copy_in_pieces(from, to, node)) return;
    const auto has_room = [&](const Task& task) {
      // The largest of different sizes would be no formula of them.
      if (ends_.any_size && task.results[0].view.sizes != to.view.sizes) return false;
      // The arguments of one kernel may not overlap.
      const auto meets = [](const std::vector<Slot>& slots, const Slot& other) {
        return std::ranges::count(slots, other.buffer, &Slot::buffer) > 0;
      };
      return !meets(task.results, from) && !meets(task.operands, to) && task.results.size() < most_copies &&
             are_alike(task.results[0].view.sizes, to.view.sizes) &&
             are_alike(task.results.back().view.sizes, to.view.sizes);
    };
    auto task = std::find_if(layout_.tasks.begin() + static_cast<std::ptrdiff_t>(open_copies_),
                             layout_.tasks.end(), has_room);
    if (task == layout_.tasks.end()) task = layout_.tasks.emplace(task);
    task->operands.push_back(from);
    task->results.push_back(to);
    for (const std::string& name : node.names)
      if (std::ranges::count(task->names, name) == 0) task->names.push_back(name);
  }

  /// A kernel's tensors have few dimensions, so a copy that needs more is cut along its shortest ones.
  bool copy_in_pieces(const Slot& from, const Slot& to, const Node& node) {
    const Shape order = order_of(to.view);
    std::array views{from.view.permuted(order), to.view.permuted(order)};
    collapse(views);
    Shape sizes = views[0].sizes;
    if (sizes.size() <= max_rank) return false;
    const auto axis = std::ranges::min_element(sizes) - sizes.begin();
    std::ranges::sort(sizes);
    if (count_of({sizes.begin(), sizes.end() - max_rank}) > most_pieces) return false;
    for (std::int64_t i = 0; i < sizes[0]; ++i) {
      copy({from.buffer, from.dtype, views[0].sliced(axis, i, 1).without(axis)},
           {to.buffer, to.dtype, views[1].sliced(axis, i, 1).without(axis)}, node);
    }
    return true;
  }

  Slot copied(const Slot& from, const View& view, const Node& user) {
    Slot to = scratch(from.dtype, view);
    copy(from, to, user);
    return to;
  }

  /// An operand, in the order in which `node` wants to load it.
  Slot operand(const Node& node, std::size_t side) {
    const ConstantPointer& weight = listing_.nodes[node.operands[side]].constant;
    const Slot& slot = *slots_[node.operands[side]];
    // A weight is packed along K, where TMA and vector loads both want it.
    if (node.kind == Kind::dot && side < 2 && weight)
      return constant(weight, weight->shape().size() - 1 - side, true);
    if (node.kind != Kind::conv || side >= 2) return slot;
    const Shape& image = listing_.nodes[node.operands[0]].shape;
    const Shape& filter = listing_.nodes[node.operands[1]].shape;
    if (side == 0) {
      const bool wants_copy =
          is_matrix_conv(image, filter, slot.dtype) && !has_few_channels(filter) && slot.view.strides[1] != 1;
      return wants_copy ? copied(slot, channels_last(image), node) : slot;
    }
    const View packing = filter_packing(image, filter, slot.dtype);
    if (weight)
      return {add({Buffer::Role::constant, 0, bytes_of(packing, slot.dtype), weight, packing}), slot.dtype,
              packing};
    return copied(slot, packing, node);
  }

  /// Gives a product its weights as they were before they were dequantized, if that is fewer bytes.
  bool add_levels(Task& task) {
    constexpr std::int64_t shortest = 8;
    const ConstantPointer& weight = listing_.nodes[task.node->operands[1]].constant;
    if (task.node->kind != Kind::dot || !weight || !weight->levels()) return false;
    const std::optional<Levels> levels = weight->levels()->unblocked(1);
    if (!levels || std::min(levels->block[0], weight->shape()[1]) < shortest) return false;
    task.unpacking = {weight->dtype(),
                      levels->bits,
                      levels->stored->dtype() == int8,
                      levels->scale->shape()[0] == 1 ? 0 : static_cast<int>(levels->block[0]),
                      levels->zero != nullptr,
                      levels->offset};
    task.operands.push_back(constant(levels->packed(), 0, true));
    for (const ConstantPointer& part : {levels->scale, levels->zero})
      if (part) task.operands.push_back(constant(part, 1, true));
    return true;
  }

  /// The task's operands are the tensors that the kernel only reads.
  void place_call(int index) {
    const Node& node = listing_.nodes[index];
    Task task{&node, {}, {}, node.names};
    for (const Callee::Parameter& parameter : node.callee->parameters) {
      if (parameter.argument.kind != Argument::Kind::tensor) continue;
      const View rows = View::row_major(parameter.argument.tensor.shape());
      const std::optional<Slot> read =
          parameter.operand < 0 ? std::nullopt : slots_[node.operands[parameter.operand]];
      if (parameter.result < 0) {
        task.operands.push_back(
            is_row_major(read->view)
                ? Slot{read->buffer, read->dtype, {rows.sizes, rows.strides, read->view.offset}}
                : copied(*read, rows, node));
        continue;
      }
      std::optional<Slot>& written = results_[{index, parameter.result}];
      if (!written) written = scratch(parameter.argument.tensor.dtype, rows);
      written->view.strides = rows.strides;
      if (read) copy(*read, *written, node);
      task.results.push_back(*written);
    }
    layout_.tasks.push_back(std::move(task));
  }

  void place(int index) {
    const Node& node = listing_.nodes[index];
    std::optional<Slot>& slot = slots_[index];
    open_copies_ = layout_.tasks.size();
    if (node.kind == Kind::input) {
      const auto position = static_cast<std::size_t>(node.numbers[0]);
      if (position >= ends_.inputs.size()) {
        slot = constant(ends_.tables[position - ends_.inputs.size()], node.shape.size() - 1, false);
      } else {
        const auto home = homes_.find(position);
        slot = {home == homes_.end() ? add({Buffer::Role::input, position}) : home->second, node.dtype,
                ends_.inputs[position]};
      }
    } else if (node.kind == Kind::constant) {
      slot = constant(node.constant, node.shape.size() - 1, false);
    } else if (node.kind == Kind::concat) {
      for_parts(index, [&](int part, const Slot& to) { copy(*slots_[part], to, node); });
    } else if (node.kind == Kind::call) {
      place_call(index);
    } else if (node.kind == Kind::result) {
      slot = results_.at({node.operands[0], node.numbers[0]});
    } else if (is_view(node.kind)) {
      const Slot& source = *slots_[node.operands[0]];
      if (const auto view = source.view.through(node)) {
        slot = {source.buffer, node.dtype, *view};
      } else {
        const auto wanted = destinations_.find(index);
        slot = wanted == destinations_.end() ? scratch(node) : wanted->second;
        copy(source, {slot->buffer, node.dtype, slot->view.reshaped(source.view.sizes).value()}, node);
      }
    } else {
      if (!slot) slot = result(index);
      Task task{&node, {}, {*slot}, node.names};
      // A scatter changes a copy of its target.
      const bool scatters = node.kind == Kind::scatter;
      if (scatters) copy(*slots_[node.operands[0]], *slot, node);
      for (std::size_t side = scatters ? 1 : 0; side < node.operands.size(); ++side)
        if (side != 1 || !add_levels(task)) task.operands.push_back(operand(node, side));
      layout_.tasks.push_back(std::move(task));
    }
  }

  const Listing& listing_;
  const Ends& ends_;
  std::map<std::size_t, int> homes_;  ///< For an input, the buffer of the output that starts there.
  std::vector<std::optional<Slot>> slots_;
  std::map<int, Slot> destinations_;  ///< For a reshape, in case it has to copy.
  std::vector<std::optional<View>> orders_;
  std::vector<bool> only_factors_;
  std::map<std::pair<int, std::int64_t>, std::optional<Slot>>
      results_;                  ///< Of calls, by the node and the number.
  std::size_t open_copies_ = 0;  ///< The tasks from this one on are copies that may take more.
  Layout layout_;
};

}  // namespace

std::optional<Overwrite> overwrite_of(const Listing& listing, int output) {
  const std::vector<Node>& nodes = listing.nodes;
  if (nodes[output].kind == Kind::concat) {
    const Node& first = nodes[nodes[output].operands[0]];
    if (first.kind != Kind::input) return std::nullopt;
    return Overwrite{first.numbers[0], nodes[output].numbers[0]};
  }
  int scatter = output;
  while (nodes[scatter].kind == Kind::reshape) scatter = nodes[scatter].operands[0];
  if (nodes[scatter].kind != Kind::scatter) return std::nullopt;
  // Nothing else may want the old elements.
  const std::vector<bool> needed = listing.needed_by(listing.outputs);
  for (int old = nodes[scatter].operands[0];; old = nodes[old].operands[0]) {
    auto uses = std::ranges::count(listing.outputs, old);
    for (std::size_t i = old; i < nodes.size(); ++i)
      uses += needed[i] ? std::ranges::count(nodes[i].operands, old) : 0;
    if (uses != 1 || (nodes[old].kind != Kind::input && nodes[old].kind != Kind::reshape))
      return std::nullopt;
    if (nodes[old].kind == Kind::input)
      return nodes[old].shape == nodes[output].shape ? std::optional(Overwrite{nodes[old].numbers[0]})
                                                     : std::nullopt;
  }
}

Layout lay_out(const Listing& listing, const Ends& ends) { return Planner(listing, ends).run(); }

}  // namespace kiln::graph
