// The explicit level. It records the same tile IR as any kernel, with the user's choices as attributes.
#include "kiln/roles.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <llvm/ADT/ScopeExit.h>

#include "compiler/analysis/explicit_roles.h"
#include "compiler/analysis/scalars.h"
#include "compiler/trace/tracer.h"

namespace kiln {
namespace {

using namespace compiler;

thread_local const std::string* running_role = nullptr;

/// Until `settle_roles`, this attribute names the role that a statement was given to.
constexpr llvm::StringLiteral given_to = "role";

/// Whether only one of the roles that compute may run it. Any of them can repeat the rest.
bool needs_one_role(Operation* op) {
  return isa<tile::TeamOpInterface>(op) || (isa<tile::LoadOp>(op) && is_computed(op->getResult(0)));
}

tile::KernelOp traced_kernel(Tracer& tracer) {
  return kernel_of(tracer.builder().getInsertionBlock()->getParentOp());
}

void record(tile::KernelOp kernel, const DeclaredRole& role) {
  mlir::NamedAttrList roles(kernel.getRolesAttr());
  roles.set(role.name, mlir::DenseI32ArrayAttr::get(kernel.getContext(),
                                                    {role.warps, role.registers, role.computes ? 1 : 0}));
  kernel.setRolesAttr(roles.getDictionary(kernel.getContext()));
}

std::optional<DeclaredRole> find_role(tile::KernelOp kernel, StringRef name) {
  for (const DeclaredRole& role : declared_roles(kernel)) {
    if (role.name == name) return role;
  }
  return std::nullopt;
}

void require_role(const Tracer& tracer, ArrayRef<std::string> roles, std::string_view action,
                  const std::string& channel) {
  if (running_role == nullptr || !llvm::is_contained(roles, *running_role)) {
    tracer.refuse(
        fmt::format("only role '{}' may {} on channel '{}'", fmt::join(roles, "' or '"), action, channel));
  }
}

using Owners = llvm::DenseMap<Operation*, StringAttr>;

/// Roles run side by side, and hand each other nothing but loads.
void require_own_inputs(Operation* op, const Owners& owners) {
  const StringAttr own = owners.lookup(op);
  const auto is_foreign = [&](Operation* other) { return owners.contains(other) && owners.at(other) != own; };
  const auto check = [&](Value value) {
    if (!is_foreign(value.getDefiningOp())) return false;
    refuse(op->getLoc(),
           fmt::format("role '{}' uses what role '{}' computed at {}; give both to one role", own.str(),
                       owners.at(value.getDefiningOp()).str(), line_of(value.getLoc())));
  };
  for (const Value operand : op->getOperands()) depends_on(operand, check);
  controlled_by(op, check);
  auto load = dyn_cast<tile::LoadOp>(op);
  if (load && llvm::any_of(load.getView().getUsers(), is_foreign)) {
    refuse(op->getLoc(),
           fmt::format("role '{}' reads {}, which another role uses too; give all that to one role",
                       own.str(), parameter_name(load.getView())));
  }
}

}  // namespace

void compiler::settle_roles(tile::KernelOp kernel) {
  Owners owners;
  const auto all = collect<Operation*>(kernel);
  for (Operation* op : all) {
    if (const mlir::Attribute role = op->removeAttr(given_to)) owners[op] = llvm::cast<StringAttr>(role);
    auto load = dyn_cast<tile::LoadOp>(op);
    const auto sender = load && load.getProducer() ? find_role(kernel, load.getProducerAttr()) : std::nullopt;
    if (sender && sender->computes)
      refuse(op->getLoc(),
             fmt::format("role '{}' receives from a channel, so it cannot send", sender->name.str()));
  }
  if (declared_teams(kernel) < 2) return;
  const SmallVector<DeclaredRole> roles = declared_roles(kernel);
  for (Operation* op : llvm::make_filter_range(all, needs_one_role)) {
    if (!owners.contains(op))
      refuse(op->getLoc(), "several roles compute, so give this statement to one of them");
    require_own_inputs(op, owners);
    const auto* role =
        llvm::find_if(roles, [&](const DeclaredRole& one) { return one.name == owners.at(op); });
    if (auto member = dyn_cast<tile::TeamOpInterface>(op)) member.setTeam(role - roles.begin());
  }
}

Role::Role(std::string name, Budget budget, Here here) : name_(std::move(name)) {
  Tracer& tracer = Tracer::at(here);
  const tile::KernelOp kernel = traced_kernel(tracer);
  if (name_.empty() || find_role(kernel, name_)) tracer.refuse("each role needs a name of its own");
  if (budget.warps % warpgroup_warps != 0 || budget.warps < warpgroup_warps || budget.warps > 16) {
    tracer.refuse(fmt::format("role '{}' has {} warps; use 4, 8, 12 or 16", name_, budget.warps));
  }
  if (budget.registers % 8 != 0 || budget.registers < 24 || budget.registers > 256) {
    tracer.refuse(fmt::format("role '{}' has {} registers; use a multiple of 8 from 24 to 256", name_,
                              budget.registers));
  }
  record(kernel, {name_, budget.warps, budget.registers});
}

void Role::operator()(const std::function<void()>& body, Here here) const {
  Tracer& tracer = Tracer::at(here);
  if (running_role != nullptr)
    tracer.refuse(fmt::format("role '{}' is used inside role '{}'", name_, *running_role));
  Block* block = tracer.builder().getInsertionBlock();
  const std::size_t before = block->getOperations().size();
  running_role = &name_;
  const llvm::scope_exit leave([] { running_role = nullptr; });
  body();
  const bool computes = find_role(traced_kernel(tracer), name_).value_or(DeclaredRole()).computes;
  for (Operation& statement : llvm::drop_begin(*block, before)) {
    for (Operation* op : collect<Operation*>(&statement)) {
      if (computes && needs_one_role(op)) op->setAttr(given_to, tracer.builder().getStringAttr(name_));
      if (!computes &&
          (isa<tile::TeamOpInterface, tile::HistogramOp>(op) || op->hasTrait<tile::KeepsLayout>())) {
        refuse(op->getLoc(),
               fmt::format("role '{}' receives from no channel, so it may only load and send", name_));
      }
    }
  }
}

Channel::Channel(std::string name, int slots, const Role& from, const Role& to, Here here)
    : Channel(std::move(name), slots, from, std::initializer_list<Role>{to}, here) {}

Channel::Channel(std::string name, int slots, const Role& from, std::initializer_list<Role> to, Here here)
    : name_(std::move(name)), slots_(slots), from_(from.name_) {
  Tracer& tracer = Tracer::at(here);
  const tile::KernelOp kernel = traced_kernel(tracer);
  if (slots < 1 || slots > 32)
    tracer.refuse(fmt::format("channel '{}' has {} slots; use 1 to 32", name_, slots));
  if (to.size() == 0) tracer.refuse(fmt::format("channel '{}' leads to no role", name_));
  for (const Role& role : to) {
    auto consumer = find_role(kernel, role.name_);
    const auto producer = find_role(kernel, from_);
    if (!consumer || !producer)
      tracer.refuse(fmt::format("channel '{}' names a role of another kernel", name_));
    if (from_ == role.name_ || producer->warps != warpgroup_warps || producer->computes) {
      tracer.refuse(fmt::format(
          "channel '{}' must lead from a role of 4 warps that only loads to a role that computes", name_));
    }
    if (const DeclaredRole first = declared_roles(kernel)[0];
        first.computes && first.warps != consumer->warps) {
      tracer.refuse(fmt::format("roles '{}' and '{}' both compute, so they need the same number of warps",
                                first.name.str(), role.name_));
    }
    consumer->computes = true;
    record(kernel, *consumer);
    to_.push_back(role.name_);
  }
}

void Channel::send(std::initializer_list<Operand> tiles, Here here) {
  Tracer& tracer = Tracer::at(here);
  require_role(tracer, from_, "send", name_);
  if (!waiting_.empty()) {
    tracer.refuse(fmt::format("what was last sent on channel '{}' was never received by role '{}'", name_,
                              waiting_.front()));
  }
  sent_.clear();
  if (tiles.size() > 0) waiting_ = to_;
  for (const Operand& operand : tiles) {
    Traced tile = tracer.read(operand);
    auto load = tile.value.getDefiningOp<tile::LoadOp>();
    if (!load || tile.axes.size() < 2 || load.getView().getType().getWritable()) {
      tracer.refuse("send: each tile must be a matrix that this role loads from an In");
    }
    // A tile that goes on two channels is loaded into each.
    if (load.getChannel().value_or(name_) != name_)
      tile.value = load = llvm::cast<tile::LoadOp>(tracer.builder().clone(*load));
    load.setChannel(StringRef(name_));
    load.setSlots(slots_);
    load.setProducer(StringRef(from_));
    sent_.push_back(tracer.make(tile));
  }
}

std::vector<Tile> Channel::take(std::size_t count, const Here& here) {
  const Tracer& tracer = Tracer::at(here);
  require_role(tracer, to_, "receive", name_);
  const std::size_t sent = std::erase(waiting_, *running_role) > 0 ? sent_.size() : 0;
  if (sent != count) {
    tracer.refuse(
        fmt::format("receive: it asks for {} tiles, but {} were sent on channel '{}'", count, sent, name_));
  }
  return sent_;
}

}  // namespace kiln
