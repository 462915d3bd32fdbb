// The kernel's frame: its parameters, its start and end, and a branch for each role.
#include "compiler/analysis/scalars.h"
#include "compiler/dialect/launch.h"
#include "compiler/layout/fragments.h"
#include "compiler/lower/lowering.h"

namespace kiln::compiler {
namespace {

using Kind = KernelParameter::Kind;

const Wrapper shared_base{"shared_base", R"(__device__ __forceinline__ int shared_base() {
  extern __shared__ __align__(1024) unsigned char kiln_shared_memory[];
  return (int)__cvta_generic_to_shared(kiln_shared_memory);
})"};

const Wrapper elect_one{"elect_one", R"(__device__ __forceinline__ bool elect_one() {
  int elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
})",
                        Feature::tma};

const Wrapper cluster_barrier{"cluster_barrier", R"(__device__ __forceinline__ void cluster_barrier() {
  asm volatile("barrier.cluster.arrive.release;\n\tbarrier.cluster.wait.acquire;" ::: "memory");
})",
                              Feature::tma};

const Wrapper role_barrier{"role_barrier", R"(template <int Id, int Threads>
__device__ __forceinline__ void role_barrier() {
  asm volatile("bar.sync %0, %1;" ::"n"(Id), "n"(Threads) : "memory");
})"};

Wrapper set_registers(bool more) {
  const std::string name = more ? "take_registers" : "give_up_registers";
  return {name,
          fmt::format(R"(template <int Budget>
__device__ __forceinline__ void {}() {{
  asm volatile("setmaxnreg.{}.sync.aligned.u32 %0;" ::"n"(Budget));
}})",
                      name, more ? "inc" : "dec"),
          Feature::setmaxnreg};
}

int argument_of(Value view) { return static_cast<int>(llvm::cast<BlockArgument>(view).getArgNumber()); }
int first_warp(sched::RoleOp role) { return static_cast<int>(role.getFirst()); }
int end_warp(sched::RoleOp role) { return static_cast<int>(role.getFirst() + role.getWarps()); }

/// Parameters are sorted by argument, and then by this.
constexpr int per_argument = 64;

}  // namespace

Lowering::Lowering(tile::KernelOp kernel)
    : Code(kernel),
      source_(kernel),
      phase_(phase_of(kernel)),
      chip_(chip_of(kernel)),
      roles_(collect<sched::RoleOp>(kernel)) {
  if (roles_.empty()) refuse(kernel.getLoc(), "lower-to-threads needs a kernel that has roles");
  // `setmaxnreg` acts on whole warpgroups.
  const bool whole_groups = roles_[0].getRegisters() != 0;
  threads_ = static_cast<int>(llvm::alignTo(end_warp(roles_.back()), whole_groups ? warpgroup_warps : 1)) *
             warp_size;
}

void Lowering::run() {
  const std::string summary =
      fmt::format("for {} with {}", chip_.name, source_.getSchedule().value_or("").str());
  target_ = thread::KernelOp::create(
      builder, source_.getTitle(), summary, threads_, phase_.clusterSize(), number("shared_bytes"),
      ArrayRef<int>(), encode(builder.getContext(), launch_of(source_)), builder.getArrayAttr({}));
  builder.setInsertionPointToEnd(&target_.getRegion().emplaceBlock());
  builder.setLoc(builder.getUnknownLoc());
  begin_kernel();
  lower_warpgroups(roles_);
  builder.setLoc(builder.getUnknownLoc());
  end_kernel();
  finish();
}

int Lowering::number(StringRef attribute) {
  const auto value = source_->getAttrOfType<mlir::IntegerAttr>(attribute);
  return value ? static_cast<int>(value.getInt()) : 0;
}

Value Lowering::parameter(StringRef name, Type type, mlir::DictionaryAttr source, int order) {
  for (DeclaredParameter& declared : parameters_) {
    if (declared.op.getSource() == source) return declared.op;
  }
  auto at_top = Builder::atBlockBegin(builder.getUnknownLoc(), target_.getBody());
  parameters_.push_back({order, thread::ParameterOp::create(at_top, type, name, source)});
  return parameters_.back().op;
}

Value Lowering::pointer(Value view) {
  const auto type = llvm::cast<tile::ViewType>(view.getType());
  const std::string spelling = fmt::format("{}{}*", type.getWritable() ? "" : "const ", c_name(type));
  return parameter(parameter_name(view), c_type(spelling),
                   encode(builder.getContext(), KernelParameter{Kind::pointer, argument_of(view)}),
                   (argument_of(view) * per_argument) + 1);
}

Value Lowering::size(tile::SizeOp op) {
  const int argument = argument_of(op.getView());
  const int dimension = static_cast<int>(op.getDimension());
  const KernelParameter source{Kind::int32, 0, formula(Formula::Op::size, argument, dimension)};
  return parameter(fmt::format("{}_size{}", parameter_name(op.getView()), dimension), builder.getI32Type(),
                   encode(builder.getContext(), source), (argument * per_argument) + 2 + dimension);
}

Int Lowering::stride(Value view, int dimension) {
  if (llvm::cast<tile::ViewType>(view.getType()).getDense() == dimension) return 1;
  const KernelParameter source{Kind::int64, 0, formula(Formula::Op::stride, argument_of(view), dimension)};
  return integer(parameter(fmt::format("{}_stride{}", parameter_name(view), dimension), builder.getI64Type(),
                           encode(builder.getContext(), source),
                           (argument_of(view) * per_argument) + 2 + max_rank + dimension));
}

Value Lowering::scalar_argument(BlockArgument argument) {
  const int position = argument_of(argument);
  const KernelParameter source =
      argument.getType().isInteger()
          ? KernelParameter{Kind::int32, 0, formula(Formula::Op::integer, position)}
          : KernelParameter{Kind::real, position};
  return parameter(parameter_name(argument), argument.getType(), encode(builder.getContext(), source),
                   position * per_argument);
}

Value Lowering::workspace(Kind kind) {
  const bool partials = kind == Kind::partials;
  return parameter(partials ? "partials" : "counters", c_type(partials ? "char*" : "unsigned*"),
                   encode(builder.getContext(), KernelParameter{kind}), std::numeric_limits<int>::max());
}

Value Lowering::once(const std::string& key, llvm::function_ref<Value()> make) {
  if (const auto found = once_.find(key); found != once_.end()) return found->second;
  const mlir::OpBuilder::InsertionGuard guard(builder);
  const Location location = builder.getLoc();
  builder.setInsertionPoint(role_top_);
  builder.setLoc(builder.getUnknownLoc());
  const Value value = make();
  builder.setLoc(location);
  return once_[key] = value;
}

Int Lowering::lane() {
  return integer(once("lane", [&] { return value_of((thread_ % warp_size).named("lane")); }));
}

Int Lowering::warp_in_role() { return warp_ - first_warp(role_); }

Int Lowering::cluster_rank() {
  if (phase_.clusterSize() == 1) return 0;
  return integer(once("rank", [&] {
    return named(expression(builder.getI32Type(), "(int)(blockIdx.x % $0)", {phase_.clusterSize()}), "rank");
  }));
}

Int Lowering::is_leader() { return role_.getElected() ? Int(1) : thread_ == 0; }

void Lowering::team_barrier() {
  if (team_ == warp_size) {
    call("__syncwarp");
  } else if (roles_.size() == 1) {
    call("__syncthreads");
  } else {
    call(fmt::format("{}<{}, {}>", use(role_barrier), 1 + (llvm::find(roles_, role_) - roles_.begin()),
                     team_));
  }
}

void Lowering::begin_kernel() {
  const Type word = builder.getI32Type();
  if (number("shared_bytes") > 0) shared_ = integer(apply(word, use(shared_base), {})).named("shared");
  thread_ = integer(expression(word, "(int)threadIdx.x")).named("thread");
  // The shuffle tells the compiler that a warp agrees on this value.
  warp_ = integer(expression(word, "__shfl_sync(0xffffffff, $0, 0)", {thread_ / warp_size})).named("warp");

  const auto channels = collect<sched::ChannelOp>(source_);
  const bool has_barriers =
      llvm::any_of(channels, [](sched::ChannelOp channel) { return channel.getArrivals().has_value(); });
  if (has_barriers || phase_.getSpread() > 1) {
    if (has_barriers) initialize_barriers();
    open_mailboxes();
    const bool uses_tensor_memory = number("tensor_columns") > 0;
    // A pair allocates together, so each CTA must know that the other has started.
    if (uses_tensor_memory && cta_group() == 2) call(cluster_barrier);
    if (uses_tensor_memory) allocate_tensor_memory();
    if (phase_.clusterSize() > 1) {
      call(cluster_barrier);
    } else {
      call("__syncthreads");
    }
    if (uses_tensor_memory) {
      fence(sched::FenceKind::tcgen05_after);
      tensor_memory_ = integer(load_shared(word, shared_ + number("tensor_address"))).named("tensor_memory");
    }
  }
}

void Lowering::end_kernel() {
  const bool uses_tensor_memory = number("tensor_columns") > 0;
  const bool clustered = llvm::any_of(collect<sched::ChannelOp>(source_),
                                      [](sched::ChannelOp channel) { return channel.getClustered(); });
  if (uses_tensor_memory) {
    call("__syncwarp");
    fence(sched::FenceKind::tcgen05_before);
    if (clustered) {
      call(cluster_barrier);
    } else {
      call("__syncthreads");
    }
    free_tensor_memory();
  } else if (clustered) {
    // A relaxed barrier would not do: a signal to a peer could still be on its way when the peer exits.
    comment("No CTA may exit while a peer can still signal its barriers.");
    call(cluster_barrier);
  }
}

void Lowering::lower_warpgroups(ArrayRef<sched::RoleOp> roles) {
  // The roles that share warpgroups with the first.
  std::size_t count = 1;
  while (count < roles.size() && first_warp(roles[count]) % warpgroup_warps != 0) ++count;
  const auto these = [&] {
    const int budget = static_cast<int>(sched::RoleOp(roles[0]).getRegisters());
    const int at_launch =
        launch_registers(static_cast<int>(llvm::divideCeil(threads_, warp_size * warpgroup_warps)));
    if (budget != 0 && budget != at_launch)
      call(fmt::format("{}<{}>", use(set_registers(budget > at_launch)), budget));
    const int end = count < roles.size() ? first_warp(roles[count]) : threads_ / warp_size;
    if (count == 1 && end_warp(roles[0]) == end) return lower_role(roles[0]);
    lower_roles(roles.take_front(count));
  };
  if (count == roles.size()) return these();
  when(warp_ < first_warp(roles[count]), these, [&] { lower_warpgroups(roles.drop_front(count)); });
}

void Lowering::lower_roles(ArrayRef<sched::RoleOp> roles) {
  sched::RoleOp role = roles[0];
  const Int here = role.getWarps() == 1 ? warp_ == first_warp(role) : warp_ < end_warp(role);
  if (roles.size() == 1) return when(here, [&] { lower_role(role); });
  when(here, [&] { lower_role(role); }, [&] { lower_roles(roles.drop_front()); });
}

void Lowering::lower_role(sched::RoleOp role) {
  role_ = role;
  team_ = static_cast<int>(role.getWarps()) * warp_size;
  once_.clear();
  const Int in_cta = thread_;
  comment("role: " + role.getTitle().str());
  const auto body = [&] {
    const int first = first_warp(role) * warp_size;
    if (first != 0) thread_ = (first % team_ == 0 ? in_cta % team_ : in_cta - first).named("member");
    role_top_ = thread::CommentOp::create(builder, "");
    // The last warpgroup gives the first its first turn, and the first collects the one that is left over.
    const bool in_turns = role == roles_[0] && source_.getLoops() &&
                          llvm::any_of(source_.getLoopsAttr().getAsRange<tile::LoopAttr>(),
                                       std::mem_fn(&tile::LoopAttr::getTurns));
    const int last_group = static_cast<int>(role.getWarps()) - warpgroup_warps;
    if (in_turns) when(Int(last_group) <= warp_in_role(), [&] { signal_turn(false); });
    lower_block(*role.getBody());
    if (in_turns) when(warp_in_role() < warpgroup_warps, [&] { signal_turn(true); });
    finish_tma_stores();
    role_top_->erase();
  };
  when(role.getElected() ? integer(call(use(elect_one), {}, builder.getI1Type())) : Int(1), body);
  thread_ = in_cta;
  builder.setLoc(builder.getUnknownLoc());
}

int Lowering::least_ctas() {
  const int room = ctas_by_memory(chip_, number("shared_bytes"));
  const auto mmas = collect<tile::MmaOp>(source_);
  if (const auto kept = collect<sched::KeepOp>(source_); !kept.empty() && mmas.empty()) {
    const int registers = 32 + (layout_of(sched::KeepOp(kept[0]).getValue().getType()).registers() * 3 / 2);
    return room * threads_ * registers <= registers_per_sm ? room : 0;
  }
  const auto is_wgmma = [](tile::MmaOp mma) { return mma.getInstruction() == tile::Instruction::wgmma; };
  if (roles_.size() == 1 && llvm::none_of(mmas, is_wgmma) && number("tensor_columns") == 0) return 0;
  const bool small = mmas.size() == 1 && threads_ == warp_size * (warpgroup_warps + 1) &&
                     can_share_sm(warpgroup_warps, layout_of(tile::MmaOp(mmas[0]).getType()).registers());
  return small && room > 1 ? 2 : 1;
}

void Lowering::finish() {
  llvm::stable_sort(parameters_,
                    [](const DeclaredParameter& a, const DeclaredParameter& b) { return a.order < b.order; });
  for (DeclaredParameter& declared : llvm::reverse(parameters_)) {
    declared.op->moveBefore(target_.getBody(), target_.getBody()->begin());
  }
  SmallVector<StringRef> definitions;
  std::set<int> features;
  for (const Wrapper& wrapper : prelude()) {
    definitions.push_back(wrapper.definition);
    if (wrapper.feature) features.insert(static_cast<int>(*wrapper.feature));
  }
  if (const int ctas = least_ctas(); ctas > 0) target_->setAttr("ctas", builder.getI32IntegerAttr(ctas));
  target_.setPreludeAttr(builder.getStrArrayAttr(definitions));
  target_.setFeatures(SmallVector<int>(features.begin(), features.end()));
}

}  // namespace kiln::compiler
