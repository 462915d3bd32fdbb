#include "compiler/graph/ranges/compile.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "compiler/graph/packing.h"
#include "compiler/graph/ranges/codes.h"
#include "compiler/graph/ranges/family.h"
#include "compiler/target/table.h"
#include "runtime/files.h"

namespace kiln::graph {
namespace {

constexpr std::size_t most_families = 256;
/// A size that no formula serves gets a family for each value, if it has so few.
constexpr std::int64_t most_values = 32;
/// After so many points in a row that the model refuses, the rest of their class is given up.
constexpr int most_refusals = 16;

class Compiler {
 public:
  Compiler(const Source& source, Library& library, Target target, const Sizes& fixed)
      : library_(library),
        domain_(source, library.options, fixed),
        codes_(target),
        result_{domain_.blueprint()} {
    const compiler::Chip& chip = compiler::chip_of(target);
    engine::Blueprint& blueprint = result_.blueprint;
    std::tie(blueprint.target, blueprint.major, blueprint.minor, blueprint.specific) =
        std::tie(chip.name, chip.major, chip.minor, chip.specific);
  }

  CompiledModel run() {
    for (std::vector<Shape>& points : domain_.probes()) cover(std::move(points));
    if (families_.empty())
      throw UserError(refusal_.empty() ? "no sizes lie within all the ranges" : refusal_);
    engine::Blueprint& blueprint = result_.blueprint;
    describe_outputs();
    for (Family& family : families_) blueprint.programs.push_back(std::move(family.program));
    blueprint.codes = codes_.take(blueprint.programs);
    return std::move(result_);
  }

 private:
  /// Adds families until none of `points` is left that the model takes.
  void cover(std::vector<Shape> points) {
    for (int refusals = 0; !points.empty() && refusals < most_refusals;) {
      try {
        static_cast<void>(domain_.listing_at(points[0], false));
        refusals = 0;
      } catch (const UserError& error) {
        if (refusal_.empty()) refusal_ = error.what();
        points.erase(points.begin());
        ++refusals;
        continue;
      }
      if (families_.size() == most_families)
        throw UserError(fmt::format(
            "the model's launches change in more than {} ways within these ranges; give narrower ones",
            most_families));
      const Family& family = families_.emplace_back(family_around(points));
      std::erase_if(points, [&](const Shape& point) { return family.covers(point); });
    }
  }

  /// It covers the first point, or at least another. As few sizes as possible are fixed to those of the
  /// first.
  Family family_around(std::span<const Shape> points) {
    const Shape& anchor = points[0];
    const unsigned all = domain_.free_sizes(anchor);
    std::vector<unsigned> choices{all};
    for (unsigned free = all; free != 0;) choices.push_back(free = (free - 1) & all);
    std::ranges::sort(choices, {}, [](unsigned free) { return std::pair(-std::popcount(free), free); });
    std::string reason;
    for (const unsigned free : choices) {
      for (const std::size_t count : {9, 20}) {
        const std::vector<Shape> samples = draw(anchor, free, count);
        if (samples.empty()) break;
        try {
          Family family = family_of(domain_, samples, free, library_.options);
          std::vector<Shape> own;
          std::ranges::copy_if(points, std::back_inserter(own),
                               [&](const Shape& point) { return family.covers(point); });
          if (own.empty()) break;
          if (!reason.empty()) check_few_values(all & ~free, reason);
          finish(family, own, domain_.corner(anchor, free));
          return family;
        } catch (const Unfit& unfit) {
          if (reason.empty()) reason = unfit.reason;
        }
      }
    }
    throw InternalError("no launches were found for sizes that the model takes: " + reason);
  }

  void check_few_values(unsigned fixed, const std::string& reason) const {
    for (std::size_t size = 0; size < domain_.size(); ++size) {
      if ((fixed >> size & 1) == 0 || domain_.values_of(size) <= most_values) continue;
      throw UserError(fmt::format("the size {} can have a range of at most {} values: {}",
                                  in_quotes(result_.blueprint.sizes[size].name), most_values, reason));
    }
  }

  /// Empty if too few such points are left uncovered.
  std::vector<Shape> draw(const Shape& anchor, unsigned free, std::size_t count) {
    constexpr int most_tries = 8192;
    if (free == 0 && !domain_.grows()) return {anchor};
    std::vector<Shape> samples;
    std::set<Shape> seen;
    for (int tries = 0; samples.size() < count; ++tries) {
      if (tries == most_tries) return {};
      const Shape point = domain_.draw(anchor, free, tries == 1);
      const auto covers = [&](const Family& family) { return family.covers(point); };
      if (std::ranges::none_of(families_, covers) &&
          (free == 0 || seen.emplace(point.begin(), point.end() - 1).second))
        samples.push_back(point);
    }
    // The nearest to the anchor decides which launches are joined.
    const auto distance = [&](const Shape& point) {
      double sum = 0;
      for (std::size_t i = 0; i < domain_.size(); ++i)
        sum += std::abs(std::log((point[i] + 1.0) / (anchor[i] + 1.0)));
      return sum;
    };
    std::iter_swap(samples.begin(), std::ranges::min_element(samples, {}, distance));
    return samples;
  }

  /// Gives the family its code, and places its buffers for the largest sizes.
  void finish(Family& family, std::span<const Shape> points, const Shape& corner) {
    engine::Program& program = family.program;
    codes_.add(family, points, library_);
    std::vector<std::vector<std::size_t>> ends(program.calls.size());
    const auto measure = [&](const Shape& point) {
      const std::optional<Shape> terms = program.terms_at(point);
      for (std::size_t call = 0; terms && call < ends.size(); ++call) {
        const std::vector<Argument> arguments = program.calls[call].arguments(*terms);
        ends[call].resize(arguments.size());
        for (std::size_t i = 0; i < arguments.size(); ++i) {
          const Tensor& tensor = arguments[i].tensor;
          if (!tensor.data || std::ranges::min(tensor.sizes) < 0) continue;
          ends[call][i] = std::max(ends[call][i], reinterpret_cast<std::uintptr_t>(tensor.data) -
                                                      engine::origin + tensor.extent());
        }
      }
    };
    std::ranges::for_each(points, measure);
    measure(corner);
    Layout& layout = family.draft->layout;
    std::vector<bool> used(layout.buffers.size());
    for (Buffer& buffer : layout.buffers)
      if (buffer.role == Buffer::Role::scratch) buffer.bytes = 1;
    for (const engine::Launch& launch : program.launches) {
      for (std::size_t i = 0; i < launch.buffers.size(); ++i) {
        if (launch.buffers[i] < 0) continue;
        used[launch.buffers[i]] = true;
        Buffer& buffer = layout.buffers[launch.buffers[i]];
        if (buffer.role == Buffer::Role::scratch) buffer.bytes = std::max(buffer.bytes, ends[launch.call][i]);
      }
    }
    pack_scratch(layout);
    result_.blueprint.scratch_bytes = std::max(result_.blueprint.scratch_bytes, layout.scratch_bytes);
    for (const Buffer& buffer : layout.buffers)
      program.buffers.push_back(used[program.buffers.size()] ? described(buffer) : engine::Buffer());
    for (std::size_t i = 0; const int output : family.draft->after.outputs)
      result_.blueprint.outputs[i++].dtype = family.draft->after.nodes[output].dtype;
    family.draft.reset();
  }

  engine::Buffer described(const Buffer& buffer) {
    using Role = engine::Buffer::Role;
    if (buffer.role == Buffer::Role::scratch) return {Role::scratch, buffer.position, buffer.bytes};
    if (!buffer.constant)
      return {buffer.role == Buffer::Role::input ? Role::input : Role::output, buffer.position};
    const auto [entry, is_new] = weights_.try_emplace(key_of(buffer), result_.weights.size());
    if (is_new) {
      result_.weights.push_back(buffer);
      result_.blueprint.weight_bytes.push_back(buffer.bytes);
    }
    return {Role::weight, entry->second};
  }

  /// What a model declares of its outputs may be incomplete.
  void describe_outputs() {
    for (std::size_t i = 0; i < result_.blueprint.outputs.size(); ++i) {
      Shape& shape = result_.blueprint.outputs[i].shape;
      for (const Family& family : families_) {
        const Shape own = mapped(family.program.output_shapes[i], [&](Term term) {
          const engine::Step& step = family.program.steps[term];
          return step.op == Formula::Op::constant ? step.left : -1;
        });
        if (&family == families_.data()) shape = own;
        if (own.size() != shape.size())
          throw UserError(fmt::format("the rank of the output {} changes within the ranges",
                                      in_quotes(result_.blueprint.outputs[i].name)));
        for (std::size_t d = 0; d < own.size(); ++d) shape[d] = own[d] == shape[d] ? own[d] : -1;
      }
    }
  }

  Library& library_;
  Domain domain_;
  Codes codes_;
  CompiledModel result_;
  std::vector<Family> families_;
  std::map<std::string, std::size_t> weights_;
  std::string refusal_;  ///< The first.
};

}  // namespace

CompiledModel compile_model(const Source& source, Library& library, Target target, const Sizes& fixed) {
  if (!library.options.schedules.empty())
    throw UserError(
        "launches differ from size to size, so ranges and engines take tuning records, not schedules");
  return Compiler(source, library, target, fixed).run();
}

}  // namespace kiln::graph
