// A tile is a register array with one dimension per axis, or else an expression that its user evaluates
// element by element. The second keeps a chain of math in one loop, with no array between its steps.
#include "compiler/lower/lowering.h"
#include "kiln/error.h"

namespace kiln::compiler {
namespace {

bool merely_widens(tile::MapOp map) {
  return map.getFunction() == MathFunction::broadcast ||
         (map.getFunction() == MathFunction::cast && dtype_of(map.getInputs()[0].getType()) == bf16);
}

/// Whether `tile` may stand for so much math that each of several users should not evaluate it again.
bool is_long_chain(Value tile) {
  constexpr std::size_t longest = 64;
  SmallVector<Value> terms{tile};
  for (std::size_t i = 0; i < terms.size() && terms.size() <= longest; ++i) {
    auto map = terms[i].getDefiningOp<tile::MapOp>();
    if (map && is_tile(map) && (map->hasOneUse() || merely_widens(map)))
      llvm::append_range(terms, map.getInputs());
  }
  return terms.size() > longest;
}

/// Whether evaluating it again costs about as much as keeping it would.
bool is_cheap(Value tile) {
  if (!is_tile(tile) || tile.getDefiningOp<tile::RangeOp>()) return true;
  auto map = tile.getDefiningOp<tile::MapOp>();
  if (!map || map.getFunction() == MathFunction::cuda) return false;
  if (merely_widens(map)) return tile.hasOneUse() || !is_long_chain(map.getInputs()[0]);
  const auto coordinates = [](Value input) {
    auto inner = input.getDefiningOp<tile::MapOp>();
    return !is_float(dtype_of(input.getType())) && (!inner || inner->hasOneUse()) && is_cheap(input);
  };
  return map.getFunction() != MathFunction::divide && map.getFunction() != MathFunction::remainder &&
         llvm::all_of(map.getInputs(), coordinates);
}

/// `where(condition, f(x), x)`, in which each element of the condition decides for many of a thread's.
bool updates_rows(Value tile) {
  constexpr int least_run = 16;
  auto where = tile.getDefiningOp<tile::MapOp>();
  if (!where || where.getFunction() != MathFunction::where || dtype_of(tile.getType()) != fp32) return false;
  const ValueRange inputs = where.getInputs();
  auto update = inputs[1].getDefiningOp<tile::MapOp>();
  return update && is_tile(inputs[0]) && inputs[2].getType() == tile.getType() &&
         llvm::is_contained(update.getInputs(), inputs[2]) &&
         layout_of(tile.getType()).registers() >= least_run * layout_of(inputs[0].getType()).registers();
}

std::string c_string(StringRef text) {
  std::string literal;
  for (const char c : text) {
    if (c == '%') literal += '%';
    const bool plain = llvm::isPrint(c) && !llvm::is_contained(StringRef("\"\\?$"), c);
    literal += plain ? std::string(1, c) : fmt::format("\\{:03o}", static_cast<unsigned char>(c));
  }
  return literal;
}

}  // namespace

bool Lowering::is_lazy(Value tile) {
  if (is_cheap(tile))
    return llvm::none_of(tile.getUsers(), llvm::IsaPred<scf::YieldOp>) || !is_tile(tile) ||
           tile.getDefiningOp<tile::RangeOp>();
  if (!tile.getDefiningOp<tile::MapOp>() || !tile.hasOneUse() || updates_rows(tile)) return false;
  Operation* user = *tile.user_begin();
  const auto larger = [&](Type type) {
    return layout_of(type).registers() > layout_of(tile.getType()).registers();
  };
  return user->getBlock() == tile.getParentBlock() &&
         !isa<scf::YieldOp, sched::CopyOp, sched::PrefetchOp>(user) &&
         (isa<tile::MmaOp, scf::ForOp>(user) ||
          (llvm::none_of(user->getResultTypes(), larger) && llvm::none_of(user->getOperandTypes(), larger)));
}

Value Lowering::scalar(Value value) {
  if (auto size_op = value.getDefiningOp<tile::SizeOp>()) return size(size_op);
  if (auto constant = value.getDefiningOp<arith::ConstantOp>())
    return arith::ConstantOp::create(builder, constant.getValue());
  if (const Value known = scalars_.lookup(value)) return known;
  auto argument = dyn_cast<BlockArgument>(value);
  if (argument && argument.getOwner() == source_.getBody()) return scalar_argument(argument);
  throw InternalError("lower-to-threads met a scalar before its definition");
}

Value Lowering::element(Value tile, const Registers& at) {
  if (!is_tile(tile)) return scalar(tile);
  if (const Value array = arrays_.lookup(tile)) return get(array, position(tile.getType(), at));
  if (auto fetch = tile.getDefiningOp<sched::FetchOp>()) return fetched_element(fetch, at);
  if (auto range = tile.getDefiningOp<tile::RangeOp>()) {
    return value_of(index(range.getStart()) + coordinate(range.getType().getLayout().axes()[0], at));
  }
  auto map = llvm::cast<tile::MapOp>(tile.getDefiningOp());
  const auto inputs = llvm::map_to_vector(map.getInputs(), [&](Value input) { return element(input, at); });
  const Location user = builder.getLoc();
  if (map.getCode()) builder.setLoc(map.getLoc());
  const Value result = compute(map, inputs);
  builder.setLoc(user);
  return result;
}

Int Lowering::thread_part(const AxisLayout& axis) {
  return integer(once(Layout({axis}).str(),
                      [&] { return value_of(axis.thread_part(thread_).named(axis.axis + "_thread")); }));
}

Int Lowering::warp_part(const AxisLayout& axis) {
  return integer(once("warp " + Layout({axis}).str(), [&] {
    Int sum = 0;
    int weight = 1;
    for (const Digit& digit : axis.digits) {
      if (digit.in_warps())
        sum = sum + warp_in_role() / (digit.thread_stride / warp_size) % digit.size * weight;
      weight *= digit.size;
    }
    return value_of(sum.named(axis.axis + "_warp"));
  }));
}

Int Lowering::coordinate(const AxisLayout& axis, const Registers& at) {
  const auto found = at.find(axis.axis);
  return thread_part(axis) + axis.register_part(found == at.end() ? Int(0) : found->second);
}

Int Lowering::is_owner(const Layout& layout) {
  return layout.owners() == team_ ? Int(1) : layout.first_copy(thread_) == thread_;
}

Value Lowering::new_array(Type type, const llvm::Twine& name) {
  SmallVector<std::int64_t> shape;
  const Layout layout = layout_of(type);
  for (const AxisLayout& axis : layout.axes()) {
    if (axis.registers() > 1) shape.push_back(axis.registers());
  }
  return variable(name, element_of(type), shape);
}

SmallVector<Int> Lowering::position(Type type, const Registers& at) {
  SmallVector<Int> indices;
  const Layout layout = layout_of(type);
  for (const AxisLayout& axis : layout.axes()) {
    const auto found = at.find(axis.axis);
    if (axis.registers() > 1) indices.push_back(found == at.end() ? Int(0) : found->second);
  }
  return indices;
}

Registers Lowering::shifted(Registers at, StringRef axis, const Int& by) {
  at[axis.str()] = at[axis.str()] + by;
  return at;
}

void Lowering::for_each(const Layout& layout, llvm::function_ref<void(const Registers&)> body,
                        const Runs& runs) {
  Registers at;
  const std::function<void(std::size_t, char)> nest = [&](std::size_t depth, char name) {
    if (depth == layout.axes().size()) return body(at);
    const AxisLayout& axis = layout.axes()[depth];
    const int run = axis.axis == runs.axis ? runs.run : 1;
    const int count = axis.registers() / run;
    repeat(count, llvm::Twine(name), [&](const Int& i) {
      at[axis.axis] = i * run;
      nest(depth + 1, static_cast<char>(count > 1 ? name + 1 : name));
    });
  };
  nest(0, 'i');
}

void Lowering::fill_array(Value array, Value tile) {
  for_each(layout_of(tile.getType()),
           [&](const Registers& at) { set(array, position(tile.getType(), at), element(tile, at)); });
}

Value Lowering::take_array(Value tile, Operation* user) {
  if (arrays_.contains(tile) && tile.hasOneUse() && tile.getParentBlock() == user->getBlock())
    return arrays_[tile];
  const Value array = new_array(tile.getType(), isa<tile::MmaOp>(user) ? "acc" : "masked");
  fill_array(array, tile);
  return array;
}

void Lowering::lower_map(tile::MapOp map) {
  if (!is_tile(map)) {
    const auto inputs = llvm::map_to_vector(map.getInputs(), [&](Value input) { return scalar(input); });
    scalars_[map] = compute(map, inputs);
  } else if (updates_rows(map)) {
    lower_row_update(map);
  } else if (!is_lazy(map) && !only_describes_copies(map)) {
    const Value array = new_array(map.getType(), stringifyEnum(map.getFunction()) + "_result");
    fill_array(array, map);
    arrays_[map] = array;
  }
}

// A warp in which the condition holds nowhere skips the update.
void Lowering::lower_row_update(tile::MapOp where) {
  const Value condition = where.getInputs()[0];
  const Value array = new_array(where.getType(), "updated");
  fill_array(array, where.getInputs()[2]);
  const Value any = variable("any", builder.getI1Type(), {}, truth(0));
  for_each(layout_of(condition.getType()), [&](const Registers& at) {
    set(any, {}, arith::OrIOp::create(builder, get(any), element(condition, at)));
  });
  const Value all_lanes = expression(c_type("unsigned"), "0xffffffff");
  when(integer(call("__any_sync", {all_lanes, get(any)}, builder.getI1Type())),
       [&] { fill_array(array, where); });
  arrays_[where] = array;
}

void Lowering::lower_mask(tile::MaskOp mask) {
  if (masks_words(mask)) return;
  const Value array = take_array(mask.getValue(), mask);
  when(index(mask.getInterior()) == 0, [&] {
    for_each(mask.getType().getLayout(), [&](const Registers& at) {
      const auto indices = position(mask.getType(), at);
      set(array, indices,
          arith::SelectOp::create(builder, element(mask.getKeep(), at), get(array, indices),
                                  scalar(mask.getFill())));
    });
  });
  arrays_[mask] = array;
}

void Lowering::lower_report(tile::ReportOp report) {
  const Layout layout = layout_of(report.getWhen().getType());
  const ValueRange coordinates = report.getValues().drop_back(report.getFatal() ? 0 : 1);
  std::vector<std::string> places;
  for (const Value axis : coordinates) places.push_back(axes_of(axis.getType())[0].str() + "=%d");
  std::string format = c_string(line_of(report.getLoc()) + (report.getFatal() ? ": check failed: " : ": ") +
                                report.getText().str());
  if (!places.empty()) format += fmt::format(" [{}]", fmt::join(places, ", "));
  if (!report.getFatal()) {
    const DType dtype = dtype_of(report.getValues().back().getType());
    format += dtype == fp32 ? " = %g" : dtype == int64 ? " = %lld" : " = %d";
  }
  when(is_owner(layout), [&] {
    for_each(layout, [&](const Registers& at) {
      when(integer(element(report.getWhen(), at)), [&] {
        SmallVector<Input> inputs{expression(c_type("const char*"), "\"" + format + "\\n\"")};
        for (const Value value : report.getValues()) inputs.push_back(element(value, at));
        call("printf", inputs);
        if (report.getFatal()) call("__trap");
      });
    });
  });
}

}  // namespace kiln::compiler
