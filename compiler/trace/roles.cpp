// The explicit level. It records the same tile IR as any kernel, with the user's choices as attributes.
#include "kiln/roles.h"

#include <fmt/format.h>
#include <llvm/ADT/ScopeExit.h>

#include "compiler/analysis/explicit_roles.h"
#include "compiler/trace/tracer.h"

namespace kiln {
namespace {

using namespace compiler;

thread_local const std::string* running_role = nullptr;

tile::KernelOp traced_kernel(Tracer& tracer) {
  return kernel_of(tracer.builder().getInsertionBlock()->getParentOp());
}

void record(tile::KernelOp kernel, const DeclaredRole& role) {
  mlir::NamedAttrList roles(kernel->getAttrOfType<mlir::DictionaryAttr>("roles"));
  roles.set(role.name, mlir::DenseI32ArrayAttr::get(kernel.getContext(),
                                                    {role.warps, role.registers, role.computes ? 1 : 0}));
  kernel->setAttr("roles", roles.getDictionary(kernel.getContext()));
}

std::optional<DeclaredRole> find_role(tile::KernelOp kernel, StringRef name) {
  for (const DeclaredRole& role : declared_roles(kernel)) {
    if (role.name == name) return role;
  }
  return std::nullopt;
}

void require_role(const Tracer& tracer, const std::string& role, std::string_view action,
                  const std::string& channel) {
  if (running_role == nullptr || *running_role != role) {
    tracer.refuse(fmt::format("only role '{}' may {} on channel '{}'", role, action, channel));
  }
}

}  // namespace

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
  if (find_role(traced_kernel(tracer), name_).value_or(DeclaredRole()).computes) return;
  for (Operation& statement : llvm::drop_begin(*block, before)) {
    for (Operation* op : collect<Operation*>(&statement)) {
      if (isa<tile::MmaOp, tile::StoreOp, tile::ReduceOp, tile::ReportOp>(op)) {
        refuse(op->getLoc(),
               fmt::format("role '{}' receives from no channel, so it may only load and send", name_));
      }
    }
  }
}

Channel::Channel(std::string name, int slots, const Role& from, const Role& to, Here here)
    : name_(std::move(name)), slots_(slots), from_(from.name_), to_(to.name_) {
  Tracer& tracer = Tracer::at(here);
  const tile::KernelOp kernel = traced_kernel(tracer);
  if (slots < 1 || slots > 32)
    tracer.refuse(fmt::format("channel '{}' has {} slots; use 1 to 32", name_, slots));
  auto consumer = find_role(kernel, to_);
  const auto producer = find_role(kernel, from_);
  if (!consumer || !producer)
    tracer.refuse(fmt::format("channel '{}' names a role of another kernel", name_));
  if (from_ == to_ || producer->warps != warpgroup_warps ||
      (declared_roles(kernel)[0].computes && !consumer->computes)) {
    tracer.refuse(
        fmt::format("channel '{}' must lead from a role of 4 warps to the one role that computes", name_));
  }
  consumer->computes = true;
  record(kernel, *consumer);
}

void Channel::send(std::initializer_list<Operand> tiles, Here here) {
  Tracer& tracer = Tracer::at(here);
  require_role(tracer, from_, "send", name_);
  if (!sent_.empty())
    tracer.refuse(fmt::format("what was last sent on channel '{}' was never received", name_));
  Builder& builder = tracer.builder();
  for (const Operand& operand : tiles) {
    const Traced tile = tracer.read(operand);
    auto load = tile.value.getDefiningOp<tile::LoadOp>();
    if (!load || tile.axes.size() < 2 || load.getView().getType().getWritable()) {
      tracer.refuse("send: each tile must be a matrix that this role loads from an In");
    }
    load->setAttr("channel", builder.getStringAttr(name_));
    load->setAttr("slots", builder.getI32IntegerAttr(slots_));
    load->setAttr("producer", builder.getStringAttr(from_));
    sent_.push_back(tracer.make(tile));
  }
}

std::vector<Tile> Channel::take(std::size_t count, const Here& here) {
  const Tracer& tracer = Tracer::at(here);
  require_role(tracer, to_, "receive", name_);
  if (sent_.size() != count) {
    tracer.refuse(fmt::format("receive: it asks for {} tiles, but {} were sent on channel '{}'", count,
                              sent_.size(), name_));
  }
  return std::exchange(sent_, {});
}

}  // namespace kiln
