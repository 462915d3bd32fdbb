#include "compiler/graph/ranges/unfold.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "compiler/graph/ranges/tracker.h"

namespace kiln::graph {
namespace {

using Op = Formula::Op;

/// Of the table of whole numbers, from which sizes are read as data.
constexpr std::int64_t shortest_table = 1 << 12;
constexpr std::int64_t longest_table = 1 << 24;
constexpr std::int64_t longest_list = 16;

bool is_whole(Number number) { return number == std::floor(number) && std::abs(number) < 0x1p62L; }

class Unfolder {
 public:
  Unfolder(std::span<Listing> listings, std::int64_t first_table, Algebra& algebra)
      : listings_(listings), first_table_(first_table), algebra_(algebra), unfolded_(listings.size()) {}

  std::vector<ConstantPointer> run() {
    for (std::size_t i = 0; i < listings_[0].trail.events.size(); ++i)
      follow(mapped(listings_, [i](const Listing& listing) { return listing.trail.events[i]; }));
    const auto orders = mapped(listings_, [](const Listing& listing) {
      const std::vector<bool> needed = listing.needed_by(listing.outputs);
      Shape order = range(0, std::ssize(needed));
      std::erase_if(order, [&](std::int64_t node) { return !needed[node]; });
      return order;
    });
    std::vector<int> places(listings_[0].nodes.size());
    for (std::size_t i = 0; i < orders[0].size(); ++i) {
      const auto node = [&](std::size_t sample) { return listings_[sample].nodes[orders[sample][i]]; };
      const Node first = node(0);
      if (first.constant) {
        places[orders[0][i]] =
            add(mapped(range(0, std::ssize(listings_)), [&](auto s) { return node(s).constant; }));
      } else {
        places[orders[0][i]] =
            add(node, mapped(first.operands, [&](int operand) { return places[operand]; }));
      }
    }
    const auto outputs = mapped(listings_[0].outputs, [&](int output) { return places[output]; });
    if (whole_numbers_ >= 0) finish_whole_numbers();
    for (std::size_t s = 0; s < listings_.size(); ++s) listings_[s] = {std::move(unfolded_[s]), outputs};
    return tables_;
  }

 private:
  void follow(const std::vector<Trail::Event>& events) {
    if (events[0].read) {
      const Versions versions = mapped(events, std::mem_fn(&Trail::Event::read));
      if (tracker_.is_fixed(versions)) return;
      const std::optional<Elements>& terms = tracker_.terms_of(versions);
      if (!terms) {
        if (is_one_value(versions) || is_count_to_size(versions) || is_mixed_table(versions)) return;
        throw Unfit{"the model computes a size in floats, or from a long list"};
      }
      for (const Term term : *terms) algebra_.settle(term);
      return;
    }
    const Term left = algebra_.require(mapped(events, std::mem_fn(&Trail::Event::left)), "a size");
    const Term right = algebra_.require(mapped(events, std::mem_fn(&Trail::Event::right)), "a size");
    if (events[0].op == Op::constant) {
      if (left != algebra_.constant(events[0].left))
        throw Unfit{"the model pads, resizes, averages with padding or selects along an axis that varies"};
      return;
    }
    algebra_.settle(algebra_.apply(events[0].op, left, right));
    if (events[0].op != Op::divide) return;
    // The model may take only the sizes that leave this remainder.
    const Term rest = algebra_.apply(Op::remainder, left, right);
    if (const Samples rests = algebra_[rest]; std::ranges::count(rests, rests[0]) == std::ssize(rests))
      algebra_.guard(rest, algebra_.constant(rests[0]));
  }

  /// The constant that `versions` only repeats or rearranges.
  static Versions source_of(Versions versions) {
    const auto repeats = [](Kind kind) { return kind == Kind::broadcast || kind == Kind::reshape; };
    while (repeats(versions[0]->origin().node().kind)) versions = operand_of(versions, 0);
    return versions;
  }

  /// One fixed value many times, as the conditions of a loop that only counts.
  bool is_one_value(const Versions& versions) {
    const Versions source = source_of(versions);
    return count_of(source[0]->shape()) == 1 && tracker_.is_fixed(source);
  }

  /// Fixed, although each sample may have listed its own copy of a long table.
  bool is_steady(const Versions& versions) {
    if (tracker_.is_fixed(versions)) return true;
    const std::int64_t operands = std::ssize(versions[0]->origin().operands());
    if (operands == 0)
      return std::ranges::all_of(versions,
                                 [&](const auto& one) { return have_same_bits(*one, *versions[0]); });
    return std::ranges::all_of(versions,
                               [&](const auto& one) { return one->shape() == versions[0]->shape(); }) &&
           std::ranges::all_of(range(0, operands),
                               [&](std::int64_t i) { return is_steady(operand_of(versions, i)); });
  }

  /// Fixed counts, each compared with one size: the conditions of a loop that runs up to that size.
  bool is_count_to_size(const Versions& versions) {
    const Versions source = source_of(versions);
    const Node& node = source[0]->origin().node();
    if (node.kind != Kind::pointwise || node.chain.size() != 1 || node.chain[0].function != Function::less ||
        !is_steady(operand_of(source, node.chain[0].arguments[0])))
      return false;
    const std::optional<Elements>& end =
        tracker_.terms_of(source_of(operand_of(source, node.chain[0].arguments[1])));
    if (!end || end->size() != 1) return false;
    algebra_.settle(end->front());
    return true;
  }

  /// A table of floats is read only to see whether its elements are equal. Where they are not, the builder
  /// writes what serves any table.
  static bool is_mixed_table(const Versions& versions) {
    return std::ranges::all_of(versions, [](const ConstantPointer& table) {
      if (!is_float(table->dtype()) || table->shape().size() < 2) return false;
      const std::vector<Number> all = table->value().values();
      return std::ranges::adjacent_find(all, std::not_equal_to()) != all.end();
    });
  }

  /// `node` gives each sample's.
  int add(const std::function<Node(std::size_t)>& node, const std::vector<int>& operands) {
    for (std::size_t s = 0; s < unfolded_.size(); ++s) {
      Node& own = unfolded_[s].emplace_back(node(s));
      own.operands = operands;
      if (own.names.empty() && !own.constant) own.names = {"the sizes"};
    }
    // Strides are products of these, and so are found from them.
    Samples count(unfolded_.size(), 1);
    for (std::size_t d = unfolded_[0].back().shape.size(); d-- > 0;) {
      const Samples sizes = mapped(unfolded_, [d](const auto& nodes) { return nodes.back().shape[d]; });
      const Term size = algebra_.require(sizes, "a size of " + name_list(unfolded_[0].back().names));
      if (std::ranges::min(sizes) > 0) algebra_.guard_at_least(size, 1);
      std::ranges::transform(count, sizes, count.begin(), std::multiplies());
      algebra_.fit(count);
    }
    return static_cast<int>(unfolded_[0].size()) - 1;
  }

  int add_same(const Node& node, const std::vector<int>& operands = {}) {
    return add([&](std::size_t) { return node; }, operands);
  }

  int add_step(Function function, DType dtype, const std::vector<int>& operands) {
    const Shape positions = range(0, std::ssize(operands));
    const Step step{function, dtype, {positions.begin(), positions.end()}};
    return add(
        [&](std::size_t s) {
          return Node{Kind::pointwise, dtype, unfolded_[s][operands[0]].shape, {}, {step}};
        },
        operands);
  }

  int add_table(const ConstantPointer& table) {
    tables_.push_back(table);
    return add_same({Kind::input, table->dtype(), table->shape(), {first_table_ + std::ssize(tables_) - 1}});
  }

  /// A run of whole numbers, as int64.
  int add_run(const Samples& starts, const Samples& lengths) {
    if (whole_numbers_ < 0) whole_numbers_ = add_table(Constant::filled(int32, {1}, 0));
    const Term start = algebra_.require(starts, "a constant");
    algebra_.guard_at_least(start, 0);
    run_ends_.push_back(algebra_.apply(Op::add, start, algebra_.require(lengths, "a constant's length")));
    const auto slice = [&](std::size_t s) {
      return Node{Kind::slice, int32, {lengths[s]}, {0, starts[s], 1}};
    };
    return add_step(Function::cast, int64, {add(slice, {whole_numbers_})});
  }

  void finish_whole_numbers() {
    std::int64_t length = shortest_table;
    for (const Term end : run_ends_)
      length =
          std::max<std::int64_t>(length, std::bit_ceil<std::uint64_t>(2 * std::ranges::max(algebra_[end])));
    if (length > longest_table) throw Unfit{"the model computes with a very large product of sizes"};
    for (const Term end : run_ends_)
      algebra_.guard_at_least(algebra_.apply(Op::subtract, algebra_.constant(length), end), 0);
    const auto count_up = [length](const HostTensor&) {
      const Shape numbers = range(0, length);
      return HostTensor::from(int32, {length}, std::vector<Number>(numbers.begin(), numbers.end()));
    };
    ConstantPointer& table = tables_[unfolded_[0][whole_numbers_].numbers[0] - first_table_];
    table = Constant::computed(int32, {length}, fmt::format("count to {}", length), table, count_up);
    for (std::vector<Node>& nodes : unfolded_) nodes[whole_numbers_].shape = {length};
  }

  /// One number, as int64[1].
  int add_number(const Samples& values) {
    if (std::ranges::count(values, values[0]) == std::ssize(values)) {
      const ConstantPointer number = Constant::filled(int64, {1}, static_cast<Number>(values[0]));
      return add_same({Kind::constant, int64, {1}, {}, {}, number});
    }
    const Samples ones(values.size(), 1);
    if (std::ranges::min(values) >= 0) return add_run(values, ones);
    const std::int64_t shift = 2 * std::ranges::min(values);
    const int raised = add_run(mapped(values, [&](std::int64_t value) { return value - shift; }), ones);
    return add_step(Function::add, int64, {raised, add_number(Samples(values.size(), shift))});
  }

  /// A constant that the importer listed: sizes, or numbers at equal steps.
  int add_leaf(const Versions& versions) {
    const auto lists = mapped(versions, [](const ConstantPointer& one) {
      const std::vector<Number> all = one->value().values();
      if (!std::ranges::all_of(all, is_whole)) throw Unfit{"a table of fractions depends on the sizes"};
      return Shape(all.begin(), all.end());
    });
    const auto column = [&](std::size_t i) {
      return mapped(lists, [i](const Shape& list) { return list[i]; });
    };
    const Samples lengths = mapped(lists, [](const Shape& list) { return std::ssize(list); });
    int flat = 0;
    if (std::ranges::count(lengths, lengths[0]) == std::ssize(lengths) && lengths[0] <= longest_list) {
      const auto parts = mapped(range(0, lengths[0]), [&](std::int64_t i) { return add_number(column(i)); });
      flat = parts.size() == 1 ? parts[0] : add_same({Kind::concat, int64, {lengths[0]}, {0}}, parts);
    } else {
      const Shape& longest = *std::ranges::max_element(lists, {}, &Shape::size);
      const std::int64_t step = longest[1] - longest[0];
      const auto jumps = [&](std::int64_t a, std::int64_t b) { return b - a != step; };
      for (const Shape& list : lists)
        if (std::ranges::adjacent_find(list, jumps) != list.end())
          throw Unfit{"a table depends on the sizes"};
      flat = add_run(Samples(lists.size()), lengths);
      if (step != 1)
        flat = add_step(Function::multiply, int64, {flat, add_number(Samples(lists.size(), step))});
      if (column(0) != Samples(lists.size()))
        flat = add_step(Function::add, int64, {flat, add_number(column(0))});
    }
    const DType dtype = versions[0]->dtype();
    if (dtype != int64) flat = add_step(Function::cast, dtype, {flat});
    return add([&](std::size_t s) { return Node{Kind::reshape, dtype, versions[s]->shape()}; }, {flat});
  }

  int add(const Versions& versions) {
    if (const auto known = known_.find(versions); known != known_.end()) return known->second;
    return known_[versions] = add_anew(versions);
  }

  int add_anew(const Versions& versions) {
    const auto is_empty = [](const ConstantPointer& one) { return count_of(one->shape()) == 0; };
    if (const bool fixed = tracker_.is_fixed(versions); fixed || std::ranges::all_of(versions, is_empty)) {
      const auto own = [&](std::size_t s) {
        return Node{Kind::constant, versions[s]->dtype(), versions[s]->shape(), {}, {}, versions[s]};
      };
      return add(own, {});
    }
    if (const std::optional<Elements>& terms = tracker_.terms_of(versions);
        terms && std::ssize(*terms) <= longest_list) {
      for (const Term term : *terms) algebra_.settle(term);
      return add_leaf(versions);
    }
    const Constant& first = versions[0]->origin();
    if (first.operands().empty()) return add_leaf(versions);
    if (first.node().kind == Kind::constant) throw Unfit{"packed weights depend on the sizes"};
    std::vector<int> operands;
    for (std::size_t i = 0; i < first.operands().size(); ++i)
      operands.push_back(add(operand_of(versions, i)));
    // The rewrites would fold it again.
    if (std::ranges::all_of(operands, [&](int operand) { return unfolded_[0][operand].constant != nullptr; }))
      operands[0] = add_table(first.operands()[0]);
    return add([&](std::size_t s) { return versions[s]->origin().node(); }, operands);
  }

  std::span<Listing> listings_;
  std::int64_t first_table_;
  Algebra& algebra_;
  Tracker tracker_{algebra_};
  std::vector<std::vector<Node>> unfolded_;  ///< By sample.
  std::map<Versions, int> known_;
  std::vector<ConstantPointer> tables_;
  int whole_numbers_ = -1;  ///< The node of the table that counts from 0.
  Elements run_ends_;
};

}  // namespace

std::string form_of(const Listing& listing) {
  std::string form;
  const auto out = std::back_inserter(form);
  const std::vector<bool> needed = listing.needed_by(listing.outputs);
  std::vector<int> places(needed.size());
  for (int i = 0, next = 0; i < std::ssize(needed); ++i) {
    if (!needed[i]) continue;
    const Node& node = listing.nodes[i];
    places[i] = next++;
    fmt::format_to(out, "{} {} {} {} {}", name_of(node.kind), kiln::name_of(node.dtype), node.shape.size(),
                   function_list(node.chain), node.constant ? node.constant->form() : 0);
    for (const int operand : node.operands) fmt::format_to(out, " {}", places[operand]);
    form += ';';
  }
  for (const int output : listing.outputs) fmt::format_to(out, " {}", places[output]);
  for (const Trail::Event& event : listing.trail.events)
    fmt::format_to(out, ",{}", event.read ? event.read->form() : static_cast<std::uint64_t>(event.op));
  return form;
}

std::vector<ConstantPointer> unfold(std::span<Listing> listings, std::int64_t first_table, Algebra& algebra) {
  return Unfolder(listings, first_table, algebra).run();
}

}  // namespace kiln::graph
