#include "compiler/graph/ranges/family.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "compiler/graph/library.h"
#include "compiler/graph/ranges/tracker.h"
#include "compiler/graph/ranges/unfold.h"
#include "runtime/parallel.h"

namespace kiln::graph {
namespace {

/// A formula has up to three coefficients.
constexpr std::size_t least_samples = 6;
constexpr std::size_t least_values = 5;

/// The dimensions that step through memory, from the shortest step on. A kernel may get them in another order
/// at other sizes, as when the longest becomes a product's rows.
Shape nesting_of(const View& view) {
  Shape order = range(0, std::ssize(view.sizes));
  std::erase_if(order, [&](std::int64_t d) { return view.sizes[d] <= 1 || view.strides[d] == 0; });
  std::ranges::sort(order, {}, [&](std::int64_t d) { return std::pair(view.strides[d], d); });
  return order;
}

/// Drafts with one form differ only in their sizes, strides, offsets and integers.
std::string form_of(const Draft& draft) {
  std::string form;
  const auto out = std::back_inserter(form);
  for (const Binding& binding : draft.bindings) {
    form += binding.key();
    for (const auto& argument : binding.arguments) {
      if (const Slot* slot = std::get_if<Slot>(&argument)) {
        const Buffer& buffer = draft.layout.buffers[slot->buffer];
        fmt::format_to(out, " {} {} {} {} {} {}", slot->buffer, static_cast<int>(buffer.role),
                       kiln::name_of(slot->dtype), slot->view.sizes.size(),
                       fmt::join(nesting_of(slot->view), ","), buffer.constant ? key_of(buffer) : "");
      } else {
        fmt::format_to(out, " {}", std::get<Argument>(argument).real);
      }
    }
  }
  return form;
}

/// The samples of the commonest form, or of the first sample's if those are enough. A sample of another form
/// is one at which two sizes happen to agree, or which the guards will exclude.
std::vector<std::size_t> agreeing(std::span<const std::string> forms, std::span<const Shape> points,
                                  unsigned free) {
  std::map<std::string_view, std::vector<std::size_t>> groups;
  for (std::size_t i = 0; i < forms.size(); ++i)
    if (!forms[i].empty()) groups[forms[i]].push_back(i);
  const auto suffices = [&](const std::vector<std::size_t>& group) {
    for (unsigned rest = free; rest != 0; rest &= rest - 1) {
      std::set<std::int64_t> values;
      for (const std::size_t i : group) values.insert(points[i][std::countr_zero(rest)]);
      if (values.size() < least_values) return false;
    }
    return group.size() >= std::min(least_samples, points.size());
  };
  if (!forms[0].empty() && suffices(groups[forms[0]])) return groups[forms[0]];
  const auto largest =
      std::ranges::max_element(groups, {}, [](const auto& group) { return group.second.size(); });
  if (largest == groups.end() || !suffices(largest->second))
    throw Unfit{"the model's launches change with it"};
  return largest->second;
}

template <class Item>
void keep(std::vector<Item>& items, std::span<const std::size_t> kept) {
  std::vector<Item> rest;
  for (const std::size_t i : kept) rest.push_back(std::move(items[i]));
  items = std::move(rest);
}

using Drafts = std::vector<std::unique_ptr<Draft>>;

/// A rewrite makes its masks anew in each draft, under new keys. Equal ones become one constant.
void share_constants(Drafts& drafts) {
  constexpr std::size_t most_bytes = 1 << 20;
  for (std::size_t i = 0; i < drafts[0]->layout.buffers.size(); ++i) {
    std::vector<ConstantPointer> known;
    for (const auto& draft : drafts) {
      std::vector<Buffer>& buffers = draft->layout.buffers;
      if (i >= buffers.size() || !buffers[i].constant || buffers[i].bytes > most_bytes) continue;
      ConstantPointer& own = buffers[i].constant;
      const auto equal = std::ranges::find_if(known, [&](const ConstantPointer& other) {
        return other->key() == own->key() || have_same_bits(*other, *own);
      });
      own = equal == known.end() ? known.emplace_back(own) : *equal;
    }
  }
}

engine::Operand operand_of(const Drafts& drafts, std::size_t launch, std::size_t position, Algebra& algebra) {
  const auto term = [&](const auto& number) {
    const auto of_draft = [&](const auto& draft) {
      return number(draft->bindings[launch].arguments[position]);
    };
    const Layout& layout = drafts[0]->layout;
    const std::optional<Term> found = algebra.fit(mapped(drafts, of_draft));
    if (found) return *found;
    throw Unfit{"the layout of " + name_list(layout.tasks[layout.launches[launch][0]].names) +
                " is no formula of it"};
  };
  const auto& first = drafts[0]->bindings[launch].arguments[position];
  if (const auto* scalar = std::get_if<Argument>(&first))
    return {scalar->kind, fp32, term([](const auto& own) { return std::get<Argument>(own).integer; }),
            scalar->real};
  engine::Operand operand{.dtype = std::get<Slot>(first).dtype};
  const View& view = std::get<Slot>(first).view;
  for (std::size_t d = 0; d < view.sizes.size(); ++d)
    operand.sizes.push_back(term([d](const auto& own) { return std::get<Slot>(own).view.sizes[d]; }));
  for (std::size_t d = view.sizes.size(); d-- > 0;)
    operand.strides.insert(operand.strides.begin(),
                           term([d](const auto& own) { return std::get<Slot>(own).view.strides[d]; }));
  operand.value = term([](const auto& own) { return std::get<Slot>(own).view.offset; });
  return operand;
}

Family assemble(Drafts drafts, Algebra& algebra) {
  Family family;
  engine::Program& program = algebra.program;
  const Draft& first = *drafts[0];
  for (std::size_t i = 0; i < first.after.outputs.size(); ++i) {
    const auto shapes =
        mapped(drafts, [i](const auto& draft) { return draft->after.nodes[draft->after.outputs[i]].shape; });
    program.output_shapes.push_back(mapped(range(0, std::ssize(shapes[0])), [&](std::int64_t d) {
      return algebra.require(mapped(shapes, [d](const Shape& shape) { return shape[d]; }),
                             "an output's size");
    }));
  }
  std::map<std::pair<std::string, std::vector<engine::Operand>>, int> calls;
  for (std::size_t i = 0; i < first.bindings.size(); ++i) {
    const Binding& binding = first.bindings[i];
    engine::Launch launch;
    std::vector<engine::Operand> operands;
    for (const auto& argument : binding.arguments) {
      operands.push_back(operand_of(drafts, i, operands.size(), algebra));
      launch.buffers.push_back(std::holds_alternative<Slot>(argument) ? std::get<Slot>(argument).buffer : -1);
    }
    const std::string kernel = binding.recipes.empty() ? std::to_string(i) : binding.key();
    launch.call = calls.try_emplace({kernel, operands}, program.calls.size()).first->second;
    if (launch.call == std::ssize(program.calls)) {
      program.calls.push_back({operands});
      family.firsts.push_back(i);
    }
    program.launches.push_back(std::move(launch));
  }
  family.program = std::move(program);
  family.draft = std::move(drafts[0]);
  return family;
}

/// Tries to draft `listings`, which have one form. Otherwise leaves the positions of those that agree in
/// `kept`.
std::optional<Family> attempt(const Domain& domain, const std::vector<Shape>& samples,
                              std::vector<Listing> listings, unsigned free, const Options& options,
                              std::vector<std::size_t>& kept) {
  Algebra algebra(samples);
  for (Term size = 0; std::cmp_less(size, domain.size()); ++size) {
    if (free >> size & 1) {
      algebra.guard_at_least(size, 2);
    } else if (const Samples values = algebra[size];
               std::ranges::count(values, values[0]) == std::ssize(values)) {
      algebra.guard(size, algebra.constant(values[0]));
    }
  }
  domain.guard_relation(algebra);
  std::vector<ConstantPointer> tables;
  if (free != 0) tables = unfold(listings, std::ssize(domain.blueprint().inputs), algebra);
  Drafts drafts(samples.size());
  const auto draft = [&](std::size_t i) {
    Ends ends = domain.ends_at(samples[i], listings[i]);
    ends.tables = tables;
    ends.any_size = free != 0;
    drafts[i] =
        std::make_unique<Draft>(std::move(listings[i]), ends, options, i == 0 ? nullptr : drafts[0].get());
  };
  draft(0);
  parallel_for(samples.size() - 1, [&](std::size_t i) { draft(i + 1); });
  share_constants(drafts);
  kept = agreeing(mapped(drafts, [](const auto& own) { return "draft" + form_of(*own); }), samples, free);
  if (kept.size() < samples.size()) return std::nullopt;
  return assemble(std::move(drafts), algebra);
}

}  // namespace

Family family_of(const Domain& domain, std::vector<Shape> samples, unsigned free, const Options& options) {
  std::vector<Listing> listings(samples.size());
  std::vector<std::string> forms(samples.size());
  parallel_for(samples.size(), [&](std::size_t i) {
    try {
      listings[i] = domain.listing_at(samples[i], free != 0);
      forms[i] = "listing" + form_of(listings[i]);
    } catch (const UserError&) {
      if (free == 0) throw;
    }
  });
  // The formulas must come from the samples that remain.
  for (std::vector<std::size_t> kept = agreeing(forms, samples, free);;) {
    keep(samples, kept);
    keep(listings, kept);
    if (std::optional<Family> family = attempt(domain, samples, listings, free, options, kept))
      return std::move(*family);
  }
}

}  // namespace kiln::graph
