// A Loop whose trips do not depend on each other, as exporters write an EmbeddingBag. Its body is built once,
// on tensors that hold all trips. A reduction of a slice whose bounds differ from trip to trip becomes a bag.
#include <algorithm>

#include "compiler/graph/constant.h"
#include "compiler/graph/onnx/body.h"
#include "runtime/files.h"

namespace kiln::graph {
namespace {

using Entry = Body::Entry;

constexpr std::int64_t most_trips = 1 << 20;

/// A value of the body, in all trips.
struct Term {
  enum class Sort : std::uint8_t {
    same,  ///< `value` is every trip's.
    each,  ///< The first axis of `value` counts the trips.
    rows,  ///< Each trip has the rows of `value` from its `begin` up to its `end`.
  };

  Sort sort = Sort::same;
  Value value;
  Value begin;
  Value end;
};
using enum Term::Sort;
using Terms = std::vector<Term>;

bool is_same_node(const Value& a, const Value& b) { return Builder::index_of(a) == Builder::index_of(b); }

Shape without_first(const Shape& shape) { return {shape.begin() + 1, shape.end()}; }

Shape with_first(std::int64_t size, Shape shape) {
  shape.insert(shape.begin(), size);
  return shape;
}

/// Rows that were gathered, and perhaps weighted, are read by the bag itself.
Value join_rows(Builder& builder, const Term& term, Join join) {
  const std::int64_t count = term.value.size(0);
  const auto is_lookup = [&](const Value& value) {
    const Node& node = Builder::node_of(value);
    return node.kind == Kind::gather && node.numbers[0] == 0 &&
           Builder::operand_of(value, 1).shape() == Shape{count};
  };
  Value table = term.value;
  std::optional<Value> weights;
  if (const Node node = Builder::node_of(table);
      node.kind == Kind::pointwise && node.chain[0].function == Function::multiply) {
    const Value factor = Builder::operand_of(table, 1);
    if (is_lookup(Builder::operand_of(table, 0)) &&
        factor.shape() == with_first(count, Shape(table.rank() - 1, 1))) {
      weights = reshape(factor, {count});
      table = Builder::operand_of(table, 0);
    }
  }
  const bool looks_up = is_lookup(table);
  return embedding_bag(looks_up ? Builder::operand_of(table, 0) : table,
                       looks_up ? Builder::operand_of(table, 1) : builder.coordinates({count}, 0),
                       reshape(term.begin, {-1}), reshape(term.end, {-1}), join, weights);
}

/// The values of a body's names in all trips. Each is built when it is first asked for.
class Trips {
 public:
  using Outer = std::function<Term(std::string_view)>;

  Trips(Import& import, const Body& body, std::int64_t count, Outer outer)
      : import_(import), builder_(import.builder), body_(body), count_(count), outer_(std::move(outer)) {}

  void set(std::string_view name, const Term& term) { terms_[name] = term; }

  Term operator[](std::string_view name) {
    std::unordered_set<std::string_view> needed{name};
    std::vector<const Entry*> order;
    for (auto entry = body_.entries.rbegin(); entry != body_.entries.rend(); ++entry) {
      const auto is_wanted = [&](std::string_view output) {
        return !output.empty() && needed.contains(output) && !terms_.contains(output);
      };
      if (std::ranges::none_of(entry->outputs, is_wanted)) continue;
      order.push_back(&*entry);
      needed.insert(entry->inputs.begin(), entry->inputs.end());
      needed.insert(entry->captured.begin(), entry->captured.end());
    }
    std::for_each(order.rbegin(), order.rend(), [&](const Entry* entry) { build(*entry); });
    return known(name);
  }

  /// With a first axis that counts the trips.
  [[nodiscard]] Value stacked(const Term& term) const {
    if (term.sort == each) return term.value;
    if (term.sort == same) return expand(unsqueeze(term.value, {0}), with_first(count_, term.value.shape()));
    const Value begin = reshape(term.begin, {count_, 1});
    const Value length = reshape(term.end, {count_, 1}) - begin;
    const auto constant = [](const Value& value) {
      return Builder::node_of(value).constant->value().values();
    };
    if (Builder::node_of(length).constant) {
      const std::vector<Number> lengths = constant(length);
      const auto first = static_cast<std::int64_t>(lengths.empty() ? 1 : lengths[0]);
      if (first >= 0 && std::ranges::count(lengths, first) == count_)
        return gather(term.value, cast(begin, int64) + builder_.coordinates({first}, 0));
    }
    builder_.refuse(
        "in a loop, a slice whose length differs from trip to trip can only be reduced along its rows");
  }

 private:
  Term known(std::string_view name) {
    if (const auto found = terms_.find(name); found != terms_.end()) return found->second;
    if (const auto weight = body_.weights.find(name); weight != body_.weights.end())
      return terms_[name] = {same, import_.add(weight->second)};
    if (std::ranges::count(body_.inputs, name) > 0)
      builder_.refuse("it needs {} from the trip before, but a loop may carry only counters and sequences",
                      in_quotes(name));
    return outer_(name);
  }

  void build(const Entry& entry) {
    import_.enter(entry, {});
    Terms terms;
    std::vector<std::optional<Value>> inputs;
    for (const std::string_view name : entry.inputs) {
      Term& term = terms.emplace_back(name.empty() ? Term() : known(name));
      if (entry.type == "CastLike" && terms.size() == 2 && !name.empty())
        term = {same, builder_.filled(term.value.dtype(), {}, 0)};
      inputs.push_back(name.empty() ? std::nullopt : std::optional(term.value));
    }
    Site site = import_.enter(entry, std::move(inputs));
    if (entry.type == "Loop") builder_.refuse("a loop cannot stand in another");
    Terms results;
    if (entry.type == "If") {
      results = branch(entry, site, terms);
    } else if (std::ranges::count(terms, same, &Term::sort) == std::ssize(terms)) {
      for (const Value& value : import_.build(entry, site)) results.push_back({same, value});
    } else {
      results.push_back(find_operator(entry.type)->elementwise ? map(entry, site, terms)
                                                               : move_or_reduce(entry, site, terms));
    }
    if (results.size() < entry.outputs.size())
      import_.enter(entry, {}).builder.refuse("it has no output {}", results.size());
    for (std::size_t i = 0; i < entry.outputs.size(); ++i) terms_[entry.outputs[i]] = results[i];
  }

  /// Both branches are built, and each trip chooses.
  Terms branch(const Entry& entry, const Site& site, const Terms& terms) {
    const auto outputs_of = [&](bool taken) {
      const Body& body = import_.body_of(entry, taken ? "then_branch" : "else_branch");
      Trips inner(import_, body, count_, [this](std::string_view name) { return known(name); });
      Terms outputs;
      for (const std::string_view output : body.outputs) outputs.push_back(inner[output]);
      import_.enter(entry, {});
      return outputs;
    };
    if (Builder::node_of(site[0]).constant && terms[0].sort == same) return outputs_of(site.number(0) != 0);
    const Value condition = stacked(terms[0]);
    const auto choose = [&](const Value& yes, const Value& no) {
      if (yes.shape() != no.shape()) builder_.refuse("in a loop, its branches must give one shape");
      return where(reshape(condition, with_first(count_, Shape(yes.rank() - 1, 1))), yes, no);
    };
    Terms results = outputs_of(true);
    const Terms others = outputs_of(false);
    if (results.size() != others.size())
      builder_.refuse("its branches differ in the number of their outputs");
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Term& yes = results[i];
      const Term& no = others[i];
      const bool shares_rows = yes.sort == rows && no.sort == rows && is_same_node(yes.value, no.value);
      results[i] = shares_rows ? Term{rows, yes.value, choose(yes.begin, no.begin), choose(yes.end, no.end)}
                               : Term{each, choose(stacked(yes), stacked(no))};
    }
    return results;
  }

  Term map(const Entry& entry, Site& site, const Terms& terms) {
    const Term& first = *std::ranges::find_if(terms, [](const Term& term) { return term.sort != same; });
    int rank = 0;
    bool on_rows = first.sort == rows;
    for (std::size_t i = 0; i < terms.size(); ++i) {
      if (!site.has(i)) continue;
      const Term& term = terms[i];
      const int own = term.value.rank() - (term.sort == each ? 1 : 0);
      rank = std::max(rank, own);
      const bool shared =
          term.sort == same &&
          (own < first.value.rank() || (own == first.value.rank() && own > 0 && term.value.size(0) == 1));
      on_rows =
          on_rows && (shared || (term.sort == rows && own == first.value.rank() &&
                                 term.value.size(0) == first.value.size(0) &&
                                 is_same_node(term.begin, first.begin) && is_same_node(term.end, first.end)));
    }
    if (on_rows) return {rows, import_.build(entry, site)[0], first.begin, first.end};
    for (std::size_t i = 0; i < terms.size(); ++i) {
      if (terms[i].sort == same) continue;
      const Value value = stacked(terms[i]);
      site.inputs[i] = reshape(value, with_first(count_, padded(without_first(value.shape()), rank)));
    }
    return {each, import_.build(entry, site)[0]};
  }

  Term move_or_reduce(const Entry& entry, Site& site, const Terms& terms) {
    const std::string& type = entry.type;
    const auto same_from = [&](std::size_t first) {
      return std::all_of(terms.begin() + static_cast<int>(std::min(first, terms.size())), terms.end(),
                         [](const Term& term) { return term.sort == same; });
    };
    const auto has_axes = [&](std::size_t input, std::size_t rank) {
      return builder_.resolve(site.list("axes", input).value_or(Shape{0}), rank);
    };
    Term x = terms[0];
    if (type == "Identity") return x;
    if (type == "Gather" && x.sort == same && site.axis(0) == 0)
      return {terms[1].sort, gather(site[0], site[1]), terms[1].begin, terms[1].end};
    if (type == "Slice" && x.sort == same && same_from(3) && site.has(1) && site.has(2) &&
        has_axes(3, site[0].rank()) == Shape{0} && site.list("steps", 4).value_or(Shape{1}) == Shape{1}) {
      const auto bound = [&](const Term& term) { return reshape(stacked(term), {count_, 1}); };
      return {rows, x.value, bound(terms[1]), bound(terms[2])};
    }
    const bool reshapes = type == "Reshape" || type == "Squeeze" || type == "Unsqueeze" || type == "Flatten";
    if (same_from(1) && x.sort == rows && type == "Unsqueeze") {
      x.value = import_.build(entry, site)[0];
      if (std::ranges::count(has_axes(1, x.value.rank()), 0) == 0) return x;
      x = terms[0];
    }
    if (same_from(1) && (reshapes || type == "Shape" || type == "Size")) {
      const Value all = stacked(x);
      site.inputs[0] = builder_.filled(all.dtype(), without_first(all.shape()), 0);
      const Value one = import_.build(entry, site)[0];
      return reshapes ? Term{each, reshape(all, with_first(count_, one.shape()))} : Term{same, one};
    }
    static const std::map<std::string_view, Join> joins{{"ReduceSum", Join::sum},
                                                        {"ReduceMean", Join::mean},
                                                        {"ReduceProd", Join::product},
                                                        {"ReduceMax", Join::max},
                                                        {"ReduceMin", Join::min}};
    if (joins.contains(type) && same_from(1) && x.sort == rows && site.list("axes", 1) &&
        has_axes(1, x.value.rank()) == Shape{0}) {
      const Value joined = join_rows(builder_, x, joins.at(type));
      return {each, site.integer("keepdims", 1) != 0 ? unsqueeze(joined, {1}) : joined};
    }
    builder_.refuse("in a loop, Kiln cannot build it for all trips at once");
  }

  Import& import_;
  Builder& builder_;
  const Body& body_;
  std::int64_t count_;
  Outer outer_;
  std::unordered_map<std::string_view, Term> terms_;
};

class Loop {
 public:
  Loop(Import& import, const Entry& entry, const Site& site, Scope& outer)
      : import_(import), entry_(entry), site_(site), body_(import.body_of(entry, "body")), outer_(outer) {
    constexpr std::size_t longest = 4096;
    if (body_.inputs.size() != std::max<std::size_t>(site.inputs.size(), 2) ||
        body_.outputs.size() + 1 < body_.inputs.size())
      site.builder.refuse("its body does not have its inputs and outputs");
    if (body_.entries.size() > longest)
      site.builder.refuse("its body has {} nodes, and the limit is {}", body_.entries.size(), longest);
  }

  Values results() {
    const std::int64_t count = trip_count();
    Trips trips = start(count);
    Values values;
    for (std::size_t i = 2; i < body_.inputs.size(); ++i) {
      const Entry& update = update_of(i);
      values.push_back(update.type == "Add" ? site_[i] + step_of(trips, i) * count
                                            : trips.stacked(trips[update.inputs[1]]));
    }
    for (std::size_t i = body_.inputs.size() - 1; i < body_.outputs.size(); ++i)
      values.push_back(trips.stacked(trips[body_.outputs[i]]));
    return values;
  }

 private:
  [[noreturn]] void refuse_carrying(std::size_t input) const {
    import_.enter(entry_, {})
        .builder.refuse(
            "it carries {}, but Kiln takes only loops that carry counters, and sequences that start empty",
            in_quotes(body_.inputs[input]));
  }

  /// The node that steps a counter, or appends to a sequence.
  [[nodiscard]] const Entry& update_of(std::size_t input) const {
    const auto update = std::ranges::find(body_.entries, Names{body_.outputs[input - 1]}, &Entry::outputs);
    if (update == body_.entries.end() || update->inputs.size() != 2 ||
        update->inputs[0] != body_.inputs[input] || update->inputs[1].empty())
      refuse_carrying(input);
    const Value first = site_[input];
    if (update->type == "Add" ? is_float(first.dtype())
                              : update->type != "SequenceInsert" || first.shape() != Shape{0})
      refuse_carrying(input);
    return *update;
  }

  Value step_of(Trips& trips, std::size_t input) const {
    const Term step = trips[update_of(input).inputs[1]];
    if (step.sort != same ||
        broadcast_shape(step.value.shape(), site_[input].shape()) != site_[input].shape())
      refuse_carrying(input);
    return step.value;
  }

  /// The body, with its inputs in `count` trips.
  [[nodiscard]] Trips start(std::int64_t count) const {
    const auto fresh = [&] {
      Trips trips(import_, body_, count, [this](std::string_view name) { return Term{same, outer_[name]}; });
      trips.set(body_.inputs[0], {each, site_.builder.coordinates({count}, 0)});
      trips.set(body_.inputs[1], {same, site_.builder.filled(boolean, {}, 1)});
      return trips;
    };
    // A step may take its type from a counter, but not its value.
    Trips probe = fresh();
    Trips trips = fresh();
    std::vector<std::size_t> counters;
    for (std::size_t i = 2; i < body_.inputs.size(); ++i)
      if (update_of(i).type == "Add") counters.push_back(i);
    for (const std::size_t i : counters) probe.set(body_.inputs[i], {each, probe.stacked({same, site_[i]})});
    for (const std::size_t i : counters) {
      const Value done =
          cast(site_.builder.coordinates(with_first(count, site_[i].shape()), 0), site_[i].dtype());
      trips.set(body_.inputs[i], {each, site_[i] + done * step_of(probe, i)});
    }
    return trips;
  }

  /// Computes the conditions of ever more trips on the host, until one is false.
  [[nodiscard]] std::int64_t trip_count() const {
    const auto most = static_cast<std::int64_t>(
        site_.has(0) ? std::clamp<Number>(site_.number(0), 0, most_trips + 1) : most_trips + 1);
    if (site_.has(1) && site_.number(1) == 0) return 0;
    for (std::int64_t tried = 0; site_.has(1) && tried < std::min(most, most_trips);) {
      tried = std::min({std::max<std::int64_t>(tried * 16, 256), most, most_trips});
      Trips trips = start(tried);
      const Value conditions = trips.stacked(trips[body_.outputs[0]]);
      const std::vector<Number> all = import_.enter(entry_, {reshape(conditions, {tried})}).numbers(0);
      if (const auto last = std::ranges::find(all, 0); last != all.end()) return last - all.begin() + 1;
    }
    if (most > most_trips) site_.builder.refuse("a loop has at most {} trips", most_trips);
    return most;
  }

  Import& import_;
  const Entry& entry_;
  const Site& site_;
  const Body& body_;
  Scope& outer_;
};

/// A sequence is held as one tensor, whose first axis counts its elements.
Value concat_from_sequence(const Site& site) {
  const Value all = site[0];
  const bool stacks = site.integer("new_axis", 0) != 0;
  if (all.rank() == 0 || all.size(0) == 0) site.builder.refuse("it needs a sequence that is not empty");
  const std::int64_t axis = site.builder.resolve(site.integer("axis"), all.rank() - (stacks ? 0 : 1));
  Shape order = range(1, all.rank());
  order.insert(order.begin() + axis, 0);
  Shape shape = without_first(all.shape());
  if (!stacks) shape[axis] *= all.size(0);
  return stacks ? transpose(all, order) : reshape(transpose(all, order), shape);
}

}  // namespace

Values build_loop(Import& import, const Entry& entry, const Site& site, Scope& outer) {
  return Loop(import, entry, site, outer).results();
}

void add_control(Table& table) {
  table.add("If", nullptr, "else_branch then_branch", 0b1);
  table.add("Loop", nullptr, "body", ~0U);
  table.one("SequenceEmpty", [](const Site& site) { return site.builder.filled(fp32, {0}, 0); }, "dtype");
  table.one("SequenceInsert", [](const Site& site) -> Value {
    site.builder.refuse("Kiln takes it only where each trip of a loop appends to a sequence");
  });
  table.one("ConcatFromSequence", concat_from_sequence, "axis new_axis");
}

}  // namespace kiln::graph
