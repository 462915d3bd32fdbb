#include "compiler/graph/onnx/trips.h"

#include <algorithm>

#include "compiler/graph/constant.h"
#include "runtime/files.h"

namespace kiln::graph {
namespace {

using enum Term::Sort;

bool is_same_node(const Value& a, const Value& b) { return Builder::index_of(a) == Builder::index_of(b); }

/// `reshape`, but of an elementwise node's operands where they allow it, so that the node can fuse with its
/// user.
Value built_as(Builder& builder, const Value& value, const Shape& shape) {
  Node node = Builder::node_of(value);
  if (node.kind != Kind::pointwise || count_of(node.shape) != count_of(shape)) return reshape(value, shape);
  Values operands;
  for (std::size_t i = 0; i < node.operands.size(); ++i) {
    const Value operand = Builder::operand_of(value, i);
    if (count_of(operand.shape()) != 1 && operand.shape() != node.shape) return reshape(value, shape);
    operands.push_back(reshape(operand, operand.shape() == node.shape ? shape : Shape()));
  }
  node.shape = shape;
  node.operands.clear();
  return builder.add(std::move(node), operands);
}

/// Rows that were gathered, and perhaps weighted, are read by the bag itself.
Value join_rows(Builder& builder, const Term& term, Join join, bool keeps_axis) {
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
  return embedding_bag(
      unsqueeze(looks_up ? Builder::operand_of(table, 0) : table, keeps_axis ? Shape{1} : Shape()),
      looks_up ? Builder::operand_of(table, 1) : builder.coordinates({count}, 0), reshape(term.begin, {-1}),
      reshape(term.end, {-1}), join, weights);
}

}  // namespace

Term Trips::operator[](std::string_view name) {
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

Value Trips::stacked(const Term& term) const {
  if (term.sort == each) return term.value;
  if (term.sort == same) return expand(unsqueeze(term.value, {0}), with_first(count_, term.value.shape()));
  const Value begin = reshape(term.begin, {count_, 1});
  const Value length = reshape(term.end, {count_, 1}) - begin;
  const auto constant = [](const Value& value) { return Builder::node_of(value).constant->value().values(); };
  if (Builder::node_of(length).constant) {
    const std::vector<Number> lengths = constant(length);
    const auto first = static_cast<std::int64_t>(lengths.empty() ? 1 : lengths[0]);
    if (first >= 0 && std::ranges::count(lengths, first) == count_)
      return gather(term.value, cast(begin, int64) + builder_.coordinates({first}, 0));
  }
  builder_.refuse(
      "in a loop, a slice whose length differs from trip to trip can only be reduced along its rows");
}

Term Trips::known(std::string_view name) {
  if (const auto found = terms_.find(name); found != terms_.end()) return found->second;
  if (const auto weight = body_.weights.find(name); weight != body_.weights.end())
    return terms_[name] = {same, import_.add(weight->second)};
  if (std::ranges::count(body_.inputs, name) > 0)
    builder_.refuse("it needs {} from the trip before, but a loop may carry only counters and sequences",
                    in_quotes(name));
  return outer_(name);
}

void Trips::build(const Entry& entry) {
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
    results.push_back(entry.known->elementwise ? map(entry, site, terms)
                                               : move_or_reduce(entry, site, terms));
  }
  if (results.size() < entry.outputs.size())
    import_.enter(entry, {}).builder.refuse("it has no output {}", results.size());
  for (std::size_t i = 0; i < entry.outputs.size(); ++i) terms_[entry.outputs[i]] = results[i];
}

/// Both branches are built, and each trip chooses.
Terms Trips::branch(const Entry& entry, const Site& site, const Terms& terms) {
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
    return where(built_as(builder_, condition, with_first(count_, Shape(yes.rank() - 1, 1))), yes, no);
  };
  Terms results = outputs_of(true);
  const Terms others = outputs_of(false);
  if (results.size() != others.size()) builder_.refuse("its branches differ in the number of their outputs");
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Term& yes = results[i];
    const Term& no = others[i];
    const bool shares_rows = yes.sort == rows && no.sort == rows && is_same_node(yes.value, no.value);
    results[i] = shares_rows ? Term{rows, yes.value, choose(yes.begin, no.begin), choose(yes.end, no.end)}
                             : Term{each, choose(stacked(yes), stacked(no))};
  }
  return results;
}

Term Trips::map(const Entry& entry, Site& site, const Terms& terms) {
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
    on_rows = on_rows &&
              (shared ||
               (term.sort == rows && own == first.value.rank() && term.value.size(0) == first.value.size(0) &&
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

Term Trips::move_or_reduce(const Entry& entry, Site& site, const Terms& terms) {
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
    return {each, join_rows(builder_, x, joins.at(type), site.integer("keepdims", 1) != 0)};
  }
  builder_.refuse("in a loop, Kiln cannot build it for all trips at once");
}

}  // namespace kiln::graph
