// A Loop whose trips do not depend on each other, as exporters write an EmbeddingBag.
#include <algorithm>

#include "compiler/graph/onnx/trips.h"
#include "runtime/files.h"

namespace kiln::graph {
namespace {

using Entry = Body::Entry;
using enum Term::Sort;

constexpr std::int64_t most_trips = 1 << 20;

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
