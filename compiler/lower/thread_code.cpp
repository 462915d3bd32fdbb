#include "compiler/lower/thread_code.h"

#include <llvm/Support/SaveAndRestore.h>

#include <set>

#include "compiler/analysis/scalars.h"
#include "compiler/dialect/launch.h"
#include "kiln/error.h"

namespace kiln::compiler {
namespace {

const Wrapper elect_one{"elect_one", R"(__device__ __forceinline__ bool elect_one() {
  int elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
})",
                        Feature::tma};

const Wrapper unhoisted{"unhoisted", R"(// The compiler cannot move what depends on the result out of a loop.
__device__ __forceinline__ int unhoisted(int thread) {
  asm volatile("" : "+r"(thread));
  return thread & 1023;
})"};

const Wrapper blur{"blur",
                   R"(// Changes only a bit that descriptors drop, but seems to change from trip to trip.
__device__ __forceinline__ int blur(int address, int counter) {
  asm("{ .reg .b32 sign; shr.u32 sign, %1, 31; add.s32 %0, %0, sign; }" : "+r"(address) : "r"(counter));
  return address;
})"};

const Wrapper role_barrier{"role_barrier", R"(template <int Id, int Threads>
__device__ __forceinline__ void role_barrier() {
  asm volatile("bar.sync %0, %1;" ::"n"(Id), "n"(Threads) : "memory");
})"};

using Kind = KernelParameter::Kind;

int argument_of(Value view) { return static_cast<int>(llvm::cast<BlockArgument>(view).getArgNumber()); }

/// Parameters are sorted by argument, and then by this.
constexpr int per_argument = 64;

}  // namespace

ThreadCode::ThreadCode(tile::KernelOp source)
    : Code(source),
      kernel(source),
      phase(phase_of(source)),
      memory(memory_of(source)),
      chip(chip_of(source)),
      roles(collect<sched::RoleOp>(source)) {
  if (roles.empty()) refuse(kernel.getLoc(), "lower-to-threads needs a kernel that has roles");
  threads = threads_of(kernel);
  const std::string summary =
      fmt::format("for {} with {}", chip.name, kernel.getSchedule().value_or("").str());
  target_ = thread::KernelOp::create(builder, kernel.getTitle(), summary, threads, phase.clusterSize(),
                                     memory.getSharedBytes(), ArrayRef<int>(),
                                     encode(builder.getContext(), launch_of(kernel)),
                                     builder.getArrayAttr({}), mlir::IntegerAttr());
  builder.setInsertionPointToEnd(&target_.getRegion().emplaceBlock());
  builder.setLoc(builder.getUnknownLoc());
}

thread::KernelOp ThreadCode::finish() {
  llvm::stable_sort(parameters_, llvm::less_first());
  for (auto [order, op] : llvm::reverse(parameters_))
    op->moveBefore(target_.getBody(), target_.getBody()->begin());
  SmallVector<StringRef> definitions;
  std::set<int> features;
  for (const Wrapper& wrapper : prelude()) {
    definitions.push_back(wrapper.definition);
    if (wrapper.feature) features.insert(static_cast<int>(*wrapper.feature));
  }
  target_.setPreludeAttr(builder.getStrArrayAttr(definitions));
  target_.setFeatures(SmallVector<int>(features.begin(), features.end()));
  return target_;
}

void ThreadCode::in_role(sched::RoleOp next, llvm::function_ref<void()> body) {
  role = next;
  team = static_cast<int>(role.getWarps()) * warp_size;
  once_.clear();
  const Int in_cta = thread;
  comment("role: " + role.getTitle().str());
  when(role.getElected() ? is_elected() : Int(1), [&] {
    const int first = static_cast<int>(role.getFirst()) * warp_size;
    if (first != 0) thread = (first % team == 0 ? in_cta % team : in_cta - first).named("member");
    role_top_ = thread::CommentOp::create(builder, "");
    body();
    role_top_->erase();
  });
  thread = in_cta;
  builder.setLoc(builder.getUnknownLoc());
}

void ThreadCode::in_trip(llvm::function_ref<void()> body, Value counter) {
  if (team_of(kernel).getHoist() || role.getElected()) return body();
  Trip trip{thread::CommentOp::create(builder, ""), counter};
  const llvm::SaveAndRestore inside(trip_, &trip);
  body();
  trip.top->erase();
}

Int ThreadCode::blurred(const Int& address) {
  if (trip_ == nullptr || !trip_->counter) return address;
  return integer(apply(i32(), use(blur), {address, trip_->counter}));
}

Int ThreadCode::from_thread(const std::string& key, llvm::function_ref<Int(const Int&)> make) {
  if (trip_ == nullptr) return integer(once(key, [&] { return value_of(make(thread)); }));
  Value& made = trip_->coordinates[key];
  if (made) return integer(made);
  const mlir::OpBuilder::InsertionGuard guard(builder);
  const Location location = builder.getLoc();
  builder.setInsertionPoint(trip_->top);
  builder.setLoc(builder.getUnknownLoc());
  Value& index = trip_->coordinates[""];
  if (!index) index = named(call(use(unhoisted), {thread}, i32()), "own_thread");
  made = value_of(make(integer(index)));
  builder.setLoc(location);
  return integer(made);
}

void ThreadCode::bind(Value value, Value array) {
  arrays[value] = array;
  if (!is_tile(value)) scalars[value] = get(array);
}

Value ThreadCode::parameter(StringRef name, Type type, mlir::DictionaryAttr source, int order) {
  for (auto declared : llvm::make_second_range(parameters_)) {
    if (declared.getSource() == source) return declared;
  }
  auto at_top = Builder::atBlockBegin(builder.getUnknownLoc(), target_.getBody());
  parameters_.emplace_back(order, thread::ParameterOp::create(at_top, type, name, source));
  return parameters_.back().second;
}

Value ThreadCode::pointer(Value view) {
  const auto type = llvm::cast<tile::ViewType>(view.getType());
  const std::string spelling = fmt::format("{}{}*", type.getWritable() ? "" : "const ", c_name(type));
  return parameter(parameter_name(view), c_type(spelling),
                   encode(builder.getContext(), KernelParameter{Kind::pointer, argument_of(view)}),
                   (argument_of(view) * per_argument) + 1);
}

Value ThreadCode::size(tile::SizeOp op) {
  const int argument = argument_of(op.getView());
  const int dimension = static_cast<int>(op.getDimension());
  const KernelParameter source{Kind::int32, 0, formula(Formula::Op::size, argument, dimension)};
  return parameter(fmt::format("{}_size{}", parameter_name(op.getView()), dimension), i32(),
                   encode(builder.getContext(), source), (argument * per_argument) + 2 + dimension);
}

Int ThreadCode::stride(Value view, int dimension) {
  if (llvm::cast<tile::ViewType>(view.getType()).getDense() == dimension) return 1;
  const KernelParameter source{Kind::int64, 0, formula(Formula::Op::stride, argument_of(view), dimension)};
  return integer(parameter(fmt::format("{}_stride{}", parameter_name(view), dimension), builder.getI64Type(),
                           encode(builder.getContext(), source),
                           (argument_of(view) * per_argument) + 2 + max_rank + dimension));
}

Value ThreadCode::scalar_argument(BlockArgument argument) {
  const int position = argument_of(argument);
  const KernelParameter source =
      argument.getType().isInteger()
          ? KernelParameter{Kind::int32, 0, formula(Formula::Op::integer, position)}
          : KernelParameter{Kind::real, position};
  return parameter(parameter_name(argument), argument.getType(), encode(builder.getContext(), source),
                   position * per_argument);
}

Value ThreadCode::workspace(Kind kind) {
  const bool partials = kind == Kind::partials;
  return parameter(partials ? "partials" : "counters", c_type(partials ? "char*" : "unsigned*"),
                   encode(builder.getContext(), KernelParameter{kind}), std::numeric_limits<int>::max());
}

Value ThreadCode::once(const std::string& key, llvm::function_ref<Value()> make) {
  if (const auto found = once_.find(key); found != once_.end()) return found->second;
  const mlir::OpBuilder::InsertionGuard guard(builder);
  const Location location = builder.getLoc();
  const llvm::SaveAndRestore<Trip*> outside(trip_, nullptr);
  builder.setInsertionPoint(role_top_);
  builder.setLoc(builder.getUnknownLoc());
  const Value value = make();
  builder.setLoc(location);
  return once_[key] = value;
}

Int ThreadCode::lane() {
  return from_thread("lane", [](const Int& index) { return (index % warp_size).named("lane"); });
}

Int ThreadCode::is_elected() { return integer(call(use(elect_one), {}, builder.getI1Type())); }

Int ThreadCode::warp_in_role() { return warp - static_cast<int>(role.getFirst()); }

Int ThreadCode::cluster_rank() {
  if (phase.clusterSize() == 1) return 0;
  return integer(once("rank", [&] {
    return named(expression(i32(), "(int)(blockIdx.x % $0)", {phase.clusterSize()}), "rank");
  }));
}

Int ThreadCode::is_leader() { return role.getElected() ? Int(1) : thread == 0; }

Int ThreadCode::acts_for(sched::Agent agent) {
  using sched::Agent;
  if (agent == Agent::tcgen05) return is_leader() && (cta_group() == 2 ? cluster_rank() == 0 : Int(1));
  return agent == Agent::tma || agent == Agent::launch_control ? is_leader() : Int(1);
}

void ThreadCode::team_barrier() {
  if (team == warp_size) {
    call("__syncwarp");
  } else if (roles.size() == 1) {
    call("__syncthreads");
  } else {
    call(use(role_barrier, 1 + (llvm::find(roles, role) - roles.begin()), team));
  }
}

Value ThreadCode::scalar(Value value) {
  if (auto size_op = value.getDefiningOp<tile::SizeOp>()) return size(size_op);
  if (auto constant = value.getDefiningOp<arith::ConstantOp>())
    return arith::ConstantOp::create(builder, constant.getValue());
  if (const Value known = scalars.lookup(value)) return known;
  auto argument = dyn_cast<BlockArgument>(value);
  if (argument && argument.getOwner() == kernel.getBody()) return scalar_argument(argument);
  throw InternalError("lower-to-threads met a scalar before its definition");
}

Int ThreadCode::thread_part(const AxisLayout& axis) {
  return from_thread(Layout({axis}).str(),
                     [&](const Int& index) { return axis.thread_part(index).named(axis.axis + "_thread"); });
}

Int ThreadCode::warp_part(const AxisLayout& axis) {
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

Int ThreadCode::coordinate(const AxisLayout& axis, const Registers& at) {
  const auto found = at.find(axis.axis);
  return thread_part(axis) + axis.register_part(found == at.end() ? Int(0) : found->second);
}

Int ThreadCode::is_owner(const Layout& layout) {
  return layout.owners() == team ? Int(1) : layout.first_copy(thread) == thread;
}

Value ThreadCode::new_array(Type type, const llvm::Twine& name) {
  SmallVector<std::int64_t> shape;
  const Layout layout = layout_of(type);
  for (const AxisLayout& axis : layout.axes()) {
    if (axis.registers() > 1) shape.push_back(axis.registers());
  }
  return variable(name, element_of(type), shape);
}

void ThreadCode::for_each(const Layout& layout, llvm::function_ref<void(const Registers&)> body,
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

SmallVector<Int> position(Type type, const Registers& at) {
  SmallVector<Int> indices;
  const Layout layout = layout_of(type);
  for (const AxisLayout& axis : layout.axes()) {
    const auto found = at.find(axis.axis);
    if (axis.registers() > 1) indices.push_back(found == at.end() ? Int(0) : found->second);
  }
  return indices;
}

Registers shifted(Registers at, StringRef axis, const Int& by) {
  at[axis.str()] = at[axis.str()] + by;
  return at;
}

}  // namespace kiln::compiler
