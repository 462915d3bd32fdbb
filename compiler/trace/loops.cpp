// Traced control flow. A region starts by standing a placeholder in for every live variable; those that hold
// something else when it ends are the ones that it carries.
#include <fmt/format.h>

#include "compiler/analysis/scalars.h"
#include "compiler/dialect/launch.h"
#include "compiler/trace/tracer.h"

namespace kiln {
namespace compiler {
namespace {

using Kind = detail::LoopDescription::Kind;

std::string identifier(std::string_view text) {
  std::string name;
  for (const char c : text) {
    if (llvm::isAlnum(c) || c == '_') name += c;
  }
  return name.empty() || !llvm::isDigit(name[0]) ? name : "axis" + name;
}

std::string_view default_name(Kind kind, std::size_t position, std::size_t rank) {
  if (kind != Kind::tiles) return kind == Kind::reduction ? "k" : kind == Kind::loop ? "j" : "i";
  if (rank == 1 || position + 2 == rank) return "m";
  return position + 1 == rank ? "n" : "g";
}

}  // namespace

int Tracer::id_of(const Axis& axis) const {
  if (axis.trace_ != id_) refuse("this axis belongs to no loop of this kernel");
  if (!axes_[axis.id_].start) refuse(fmt::format("axis {} outlives its loop", axes_[axis.id_].name));
  return axis.id_;
}

Traced Tracer::coordinates(int axis) {
  const TracedAxis& traced = axes_[axis];
  if (traced.scalar) return {traced.start, {}, traced.name};
  return {tile::RangeOp::create(builder_, type_for(axis, int32), traced.start), {axis}, traced.name};
}

Int Tracer::step(int axis) {
  if (axes_[axis].size != 0) return axes_[axis].size;
  return {builder_, tile::StepOp::create(builder_, builder_.getI32Type(), axes_[axis].name)};
}

Value Tracer::integer(const Operand& operand, std::string_view role) {
  const Traced value = read(operand);
  if (!value.axes.empty() || is_float(dtype_of(value.value.getType()))) {
    refuse(fmt::format("{} must be an integer scalar, but {}", role, describe(value, "it")));
  }
  if (const auto number = constant_of(origin(value.value)); number && !llvm::isInt<32>(*number))
    refuse(fmt::format("{} must fit in 32 bits, but is {}", role, *number));
  return convert(value, int32).value;
}

Value Tracer::origin(Value value) const {
  for (const Region& region : llvm::reverse(regions_)) {
    for (const Candidate& candidate : region.candidates) {
      if (candidate.placeholder == value) value = candidate.before.value;
    }
  }
  return value;
}

std::optional<std::int64_t> Tracer::largest(const Operand& operand) {
  const Value value = origin(read(operand).value);
  if (!value.getType().isInteger(32)) return std::nullopt;
  std::optional<std::int64_t> last = constant_of(value);
  for (const TracedAxis& axis : axes_) {
    if (axis.scalar && axis.start == value) last = constant_of(origin(axis.extent)).value_or(0) - 1;
  }
  return last >= 0 ? last : std::nullopt;
}

Axis Tracer::declare_axis(TracedAxis axis, std::string_view fallback) {
  std::string stem = identifier(axis.name);
  if (auto size = origin(axis.extent).getDefiningOp<tile::SizeOp>(); size && stem.empty()) {
    const auto& declared =
        signature_.parameters[llvm::cast<BlockArgument>(size.getView()).getArgNumber()].sizes;
    if (size.getDimension() < declared.size()) stem = identifier(declared[size.getDimension()]);
  }
  if (stem.empty()) stem = fallback;
  axis.name = stem;
  const auto taken = [&](const TracedAxis& other) { return other.name == axis.name; };
  for (int suffix = 2; llvm::any_of(axes_, taken); ++suffix) axis.name = fmt::format("{}{}", stem, suffix);
  axes_.push_back(std::move(axis));
  Axis handle;
  handle.id_ = static_cast<int>(axes_.size()) - 1;
  handle.trace_ = id_;
  return handle;
}

void Tracer::expect(TracedAxis& axis, const Operand& usual) {
  const Location loop = builder_.getLoc();
  at(usual.here());
  axis.expected = origin(integer(usual, "expecting: the value"));
  axis.expected_at = builder_.getLoc();
  if (const auto number = constant_of(axis.expected); number && *number < 1)
    refuse(fmt::format("expecting: the value must be at least 1, but is {}", *number));
  builder_.setLoc(loop);
}

// Only when all loops have ended is it known which variables they leave alone.
void Tracer::record_expectations() {
  for (const TracedAxis& axis : axes_) {
    if (!axis.expected_at) continue;
    const std::optional<Formula> usual = formula_of(axis.expected);
    if (!usual) {
      compiler::refuse(
          *axis.expected_at,
          "expecting: the planner needs the value before the launch; make it from numbers, sizes "
          "and integer Scalars, with + - * / % min and max");
    }
    kernel_->setAttr("expect." + axis.name, encode(builder_.getContext(), *usual));
  }
}

Axis Tracer::fixed_axis(int extent, std::string_view name) {
  constexpr int longest = 1 << 16;
  if (extent < 1 || extent > longest) {
    refuse(fmt::format("axis: the extent is {}, but one tile covers 1 to {}; use loop() for more", extent,
                       longest));
  }
  auto at_top = Builder::atBlockBegin(builder_.getLoc(), kernel_.getBody());
  const int size = llvm::isPowerOf2_32(extent) ? extent : static_cast<int>(llvm::alignTo(extent, 16));
  return declare_axis(
      {std::string(name), tile::AxisKind::fixed, size, Int(0).value(at_top), Int(extent).value(at_top)}, "d");
}

Axis Tracer::twin(int axis, std::string_view name) {
  static_cast<void>(fixed_length("twin", axis));
  TracedAxis other = axes_[axis];
  if (!name.empty()) other.name = name;
  other.expected_at.reset();
  const Axis handle = declare_axis(std::move(other), "d");
  for (Region& region : regions_)
    if (llvm::is_contained(region.axes, axis)) region.axes.push_back(handle.id_);
  return handle;
}

void Tracer::enter(Region region, Operation* holder, Block* body) {
  if (regions_.size() == max_nesting)
    refuse(fmt::format("loops and when() are nested more than {} deep, which is the limit", max_nesting));
  region.holder = holder;
  region.body = body;
  region.arguments = body->getNumArguments();
  for (auto [index, variable] : llvm::enumerate(variables_)) {
    const Value value = variable.content.value;
    if (!value) continue;
    const BlockArgument placeholder = body->addArgument(value.getType(), holder->getLoc());
    region.candidates.push_back(
        {static_cast<int>(index), variable.generation, variable.content, placeholder});
    variable.content.value = placeholder;
  }
  regions_.push_back(std::move(region));
  builder_.setInsertionPointToEnd(body);
}

std::vector<Tracer::Candidate> Tracer::assigned_in(Region& region, std::string_view what) {
  std::vector<Candidate> assigned;
  std::vector<Candidate> unchanged;
  for (const Candidate& candidate : region.candidates) {
    const Variable& variable = variables_[candidate.variable];
    const Traced& after = variable.content;
    const bool same_type = after.value && after.value.getType() == candidate.before.value.getType() &&
                           after.axes == candidate.before.axes;
    if (variable.generation != candidate.generation || after.value == candidate.placeholder) {
      unchanged.push_back(candidate);
    } else if (same_type) {
      assigned.push_back(candidate);
    } else if (!after.value || candidate.placeholder.use_empty()) {
      unchanged.push_back(candidate);
      variables_[candidate.variable].content = {};
      variables_[candidate.variable].lost =
          fmt::format("this tile changed its shape or type in the {} at {}, and so ended with it", what,
                      line_of(builder_.getLoc()));
    } else {
      if (auto* op = after.value.getDefiningOp()) builder_.setLoc(op->getLoc());
      refuse(
          fmt::format("a variable must keep its shape and type in a {}: {}, but {}\n  note: start it with "
                      "zeros() or full(), and cast() what is assigned",
                      what, describe({candidate.before.value, candidate.before.axes}, "before, it"),
                      describe({after.value, after.axes}, "the new value")));
    }
  }
  for (Candidate& candidate : unchanged) {
    candidate.placeholder.replaceAllUsesWith(candidate.before.value);
    for (Variable& variable : variables_) {
      if (variable.content.value == candidate.placeholder) variable.content.value = candidate.before.value;
    }
    region.body->eraseArgument(candidate.placeholder.getArgNumber());
  }
  return assigned;
}

void Tracer::leave(Region& region, ArrayRef<Candidate> assigned, ValueRange results) {
  for (const auto& [candidate, result] : llvm::zip_equal(assigned, results)) {
    variables_[candidate.variable].content = {result, candidate.before.axes};
  }
  for (Variable& variable : variables_) {
    Value value = variable.content.value;
    if (!value || !region.body->getParent()->isAncestor(value.getParentRegion())) continue;
    variable.content = {};
    variable.lost =
        fmt::format("this tile outlives the loop at {}; give it a value before the loop to carry it",
                    line_of(builder_.getLoc()));
  }
  for (const int axis : region.axes) axes_[axis].start = {};
  builder_.setInsertionPointToEnd(region.body->getParentOp()->getBlock());
}

std::vector<Axis> Tracer::open(const detail::LoopDescription& loop) {
  const bool parallel = loop.kind == Kind::tiles;
  if (constexpr int longest = 1 << 16; loop.step && (*loop.step < 1 || *loop.step > longest))
    refuse(fmt::format("by: the size is {}, but a tile covers 1 to {}", *loop.step, longest));
  Region region;
  std::vector<Axis> axes;
  for (const auto& [position, extent] : llvm::enumerate(loop.extents)) {
    const TracedAxis axis{.name = loop.name,
                          .kind = parallel ? tile::AxisKind::parallel : tile::AxisKind::sequential,
                          .size = extent.unit ? 1 : loop.step.value_or(0),
                          .extent = integer(extent.end, "an extent"),
                          .scalar = extent.unit};
    axes.push_back(declare_axis(axis, default_name(loop.kind, position, loop.extents.size())));
    if (extent.expected) expect(axes_.back(), *extent.expected);
    region.axes.push_back(axes.back().id_);
    region.bounds.push_back(axis.extent);
  }
  SmallVector<StringRef> names;
  for (const int axis : region.axes) names.push_back(axes_[axis].name);
  // A sequential loop's carried values are not known yet, so its body starts out in a `tiles` too.
  auto holder = tile::TilesOp::create(builder_, region.bounds, builder_.getStrArrayAttr(names));
  if (!parallel) {
    builder_.setInsertionPoint(holder);
    const Int stride = step(region.axes[0]);
    Int from = 0;
    Int to(builder_, region.bounds[0]);
    if (!loop.window.empty()) {
      from = max(Int(builder_, integer(loop.window[0], "a window's start")), Int(0)) / stride * stride;
      to = min(to, Int(builder_, integer(loop.window[1], "a window's end")));
    }
    region.bounds = {from.value(builder_), to.value(builder_), stride.value(builder_)};
  }
  Block& body = holder.getRegion().emplaceBlock();
  for (const int axis : region.axes) {
    axes_[axis].start = body.addArgument(builder_.getI32Type(), named(builder_.getLoc(), axes_[axis].name));
  }
  enter(std::move(region), holder, &body);
  return axes;
}

void Tracer::close(const detail::LoopDescription& loop) {
  Region region = std::move(regions_.back());
  regions_.pop_back();
  const std::vector<Candidate> assigned = assigned_in(region, "loop");
  if (loop.kind == Kind::tiles) {
    for (const Candidate& candidate : assigned) {
      if (!candidate.placeholder.use_empty()) {
        refuse(
            "tiles() are independent, so a variable cannot be carried from one to the next; declare it "
            "inside");
      }
    }
    leave(region, {}, {});
    region.body->eraseArguments(region.arguments, assigned.size());
    return;
  }

  scf::ForOp op = close_for(region, assigned);
  op->setAttr("axis", builder_.getStringAttr(axes_[region.axes[0]].name));
  if (loop.kind == Kind::reduction) op->setAttr("reduction", builder_.getUnitAttr());
  if (loop.merge) declare_merge(loop, assigned, op);
}

scf::ForOp Tracer::close_for(Region& region, ArrayRef<Candidate> assigned) {
  SmallVector<Value> initial;
  SmallVector<Value> next;
  for (const Candidate& candidate : assigned) {
    initial.push_back(candidate.before.value);
    next.push_back(variables_[candidate.variable].content.value);
  }
  scf::YieldOp::create(builder_, next);
  builder_.setInsertionPoint(region.holder);
  auto op = scf::ForOp::create(builder_, region.bounds[0], region.bounds[1], region.bounds[2], initial);
  op.getRegion().takeBody(region.holder->getRegion(0));
  region.holder->erase();
  leave(region, assigned, op.getResults());
  return op;
}

void Tracer::declare_merge(const detail::LoopDescription& loop, ArrayRef<Candidate> assigned, scf::ForOp op) {
  SmallVector<Traced> values;
  SmallVector<Value> operands;
  for (const Tile* variable : loop.merged) {
    values.push_back(read(*variable));
    operands.push_back(values.back().value);
  }
  if (operands.size() != assigned.size() ||
      !std::ranges::is_permutation(operands, SmallVector<Value>(op.getResults()))) {
    refuse(fmt::format("merging: it must name each of the {} variables that the loop assigns, once",
                       assigned.size()));
  }
  const Location location = builder_.getLoc();
  auto merge = tile::MergeOp::create(builder_, ValueRange(operands).getTypes(), operands);
  Block& body = merge.getRegion().emplaceBlock();
  builder_.setInsertionPointToEnd(&body);
  const auto argument = [&](const Traced& like) {
    return Traced{body.addArgument(like.value.getType(), location), like.axes};
  };
  for (const auto& [variable, value] : llvm::zip(loop.merged, values)) assign(*variable, argument(value));
  {
    std::vector<Tile> later;
    for (const Traced& value : values) later.push_back(make(argument(value)));
    loop.merge(later);
  }
  builder_.setLoc(location);
  SmallVector<Value> joint;
  for (const auto& [variable, value, result] : llvm::zip(loop.merged, values, merge.getResults())) {
    joint.push_back(read(*variable).value);
    if (joint.back().getType() != result.getType())
      refuse("merging: a variable must keep its shape and type");
    assign(*variable, {result, value.axes});
  }
  tile::YieldOp::create(builder_, joint);
  const auto pure = [](Operation& inner) {
    return mlir::isMemoryEffectFree(&inner) && !isa<tile::MmaOp>(inner);
  };
  if (!llvm::all_of(body, pure)) refuse("merging: a merge may only do elementwise math and reductions");
  Region region{.body = &body};
  leave(region, {}, {});
}

void Tracer::abandon(const Here& here) {
  if (!abandoned_) abandoned_ = location_of(here);
}

void Tracer::when(const Operand& condition, const std::function<void()>& body) {
  const Traced test = read(condition);
  if (!test.value.getType().isInteger(1)) {
    refuse(fmt::format("when: it needs a bool scalar, but {}\n  note: where() chooses per element",
                       describe(test, "the condition")));
  }
  auto holder = tile::TilesOp::create(builder_, ValueRange(), builder_.getArrayAttr({}));
  enter({}, holder, &holder.getRegion().emplaceBlock());
  body();
  at(condition.here());
  Region region = std::move(regions_.back());
  regions_.pop_back();
  std::vector<Candidate> assigned = assigned_in(region, "when()");
  SmallVector<Value> before;
  SmallVector<Value> after;
  for (const Candidate& candidate : assigned) {
    before.push_back(candidate.before.value);
    after.push_back(variables_[candidate.variable].content.value);
  }
  scf::YieldOp::create(builder_, after);
  builder_.setInsertionPoint(holder);
  auto op = scf::IfOp::create(builder_, ValueRange(before).getTypes(), test.value, false, true);
  op.getThenRegion().takeBody(holder.getRegion());
  holder.erase();
  builder_.setInsertionPointToEnd(op.elseBlock());
  scf::YieldOp::create(builder_, before);
  leave(region, assigned, op.getResults());
  for (Candidate& candidate : assigned) candidate.placeholder.replaceAllUsesWith(candidate.before.value);
  region.body->eraseArguments(0, assigned.size());
}

// It becomes `if (condition) do body while (condition)`. To the passes, the inner part is a loop like any
// other that makes at least one trip.
void Tracer::repeat_while(const std::function<Tile()>& condition, const std::function<void()>& body,
                          const Here& here) {
  const auto test = [&] {
    const Tile holds = condition();
    at(here);
    if (!read(holds).value.getType().isInteger(1)) {
      refuse(
          fmt::format("repeat_while: it needs a bool scalar, but {}\n  note: reduce it first, as in "
                      "max(error, n) > limit",
                      describe(read(holds), "the condition")));
    }
    return holds;
  };
  when({test(), here}, [&] {
    Region region{.bounds = {Int(0).value(builder_), Int(INT32_MAX).value(builder_), Int(1).value(builder_)}};
    auto holder = tile::TilesOp::create(builder_, ValueRange(), builder_.getArrayAttr({}));
    Block& block = holder.getRegion().emplaceBlock();
    block.addArgument(builder_.getI32Type(), named(builder_.getLoc(), "trip"));
    enter(region, holder, &block);
    body();
    tile::AgainOp::create(builder_, read(test()).value);
    region = std::move(regions_.back());
    regions_.pop_back();
    for (auto domain : collect<tile::TilesOp>(close_for(region, assigned_in(region, "repeat_while()"))))
      compiler::refuse(domain.getLoc(), "tiles() cannot stand inside repeat_while(); use each()");
  });
}

void Tracer::in_function(Block& block, llvm::function_ref<void()> body) {
  const Location location = builder_.getLoc();
  enter({}, block.getParentOp(), &block);
  body();
  builder_.setLoc(location);
  Region region = std::move(regions_.back());
  regions_.pop_back();
  if (!assigned_in(region, "function").empty())
    refuse("the function of a reduce() or a scan() must not assign a variable from outside it");
  leave(region, {}, {});
}

}  // namespace compiler

using compiler::Int;
using compiler::Tracer;

Tile Axis::first(Here here) const {
  Tracer& tracer = Tracer::at(here);
  return tracer.make({tracer.axis(tracer.id_of(*this)).start});
}

Tile Axis::limit(Here here) const {
  Tracer& tracer = Tracer::at(here);
  const int id = tracer.id_of(*this);
  auto& builder = tracer.builder();
  const Int end = Int(builder, tracer.axis(id).start) + tracer.step(id);
  return tracer.make({min(end, Int(builder, tracer.axis(id).extent)).value(builder)});
}

Axis Axis::twin(std::string_view name, Here here) const {
  Tracer& tracer = Tracer::at(here);
  return tracer.twin(tracer.id_of(*this), name);
}

detail::Extent Tile::expecting(const Operand& usual) const { return {{*this, usual.here()}, false, usual}; }

Axis axis(int extent, std::string_view name, Here here) { return Tracer::at(here).fixed_axis(extent, name); }

void when(const Operand& condition, const std::function<void()>& body) {
  Tracer::at(condition.here()).when(condition, body);
}

void detail::trace_while(const std::function<Tile()>& condition, const std::function<void()>& body,
                         const Here& here) {
  Tracer::at(here).repeat_while(condition, body, here);
}

std::vector<Axis> detail::open_loop(const LoopDescription& loop) { return Tracer::at(loop.here).open(loop); }

void detail::close_loop(const LoopDescription& loop) { Tracer::at(loop.here).close(loop); }

void detail::abandon_loop(const Here& here) noexcept {
  if (Tracer* tracer = Tracer::current()) tracer->abandon(here);
}

}  // namespace kiln
