// The tracer's life, and the C++ variables that hold its values.
#include "compiler/trace/tracer.h"

#include <fmt/format.h>

#include <atomic>

#include "kiln/error.h"

namespace kiln {
namespace compiler {
namespace {

thread_local Tracer* active = nullptr;
std::atomic<unsigned> traces{0};

Type parameter_type(mlir::MLIRContext* context, const Parameter& parameter, const Argument& argument) {
  const ArgumentClass facts = classify(argument);
  if (facts.kind != Argument::Kind::tensor) return type_of(context, facts.dtype);
  return tile::ViewType::get(context, type_of(context, facts.dtype), facts.rank, facts.dense, facts.alignment,
                             facts.whole, facts.mappable, parameter.access != Access::in);
}

}  // namespace

Tracer::Tracer(mlir::ModuleOp module, const Signature& signature, std::span<const Argument> arguments)
    : signature_(signature),
      arguments_(arguments.begin(), arguments.end()),
      builder_(Builder::atBlockEnd(module.getLoc(), module.getBody())),
      outer_(active),
      id_(++traces) {
  SmallVector<StringRef> names;
  for (const Parameter& parameter : signature.parameters) names.push_back(parameter.name);
  kernel_ = tile::KernelOp::create(builder_, signature.name, builder_.getStrArrayAttr(names));
  Block& body = kernel_.getRegion().emplaceBlock();
  for (const auto& [parameter, argument] : llvm::zip_equal(signature.parameters, arguments)) {
    body.addArgument(parameter_type(module.getContext(), parameter, argument), module.getLoc());
  }
  builder_.setInsertionPointToEnd(&body);
  active = this;
}

Tracer::~Tracer() { active = outer_; }

Tracer* Tracer::current() { return active; }

Location Tracer::location_of(const Here& here) {
  return mlir::FileLineColLoc::get(builder_.getContext(), here.file_name(), here.line(), 0);
}

Tracer& Tracer::at(const Here& here) {
  if (active == nullptr) {
    throw UserError(fmt::format("{}:{}: tiles exist only inside a kernel; pass this function to jit()",
                                here.file_name(), here.line()));
  }
  if (active->abandoned_) active->finish();
  if (here.line() != 0 && !active->holds_line_) active->builder_.setLoc(active->location_of(here));
  if (++active->operations_ > max_operations) {
    active->refuse(fmt::format("the kernel has more than {} operations; use a traced loop, not a host one",
                               max_operations));
  }
  return *active;
}

tile::KernelOp Tracer::finish() {
  if (abandoned_) {
    compiler::refuse(*abandoned_,
                     "a traced loop cannot be left by break or return; use when() or covering()");
  }
  const auto domains = collect<tile::TilesOp>(kernel_);
  const auto stores = collect<tile::StoreOp>(kernel_);
  if (domains.empty() && stores.empty())
    refuse(fmt::format("kernel '{}' has no loop over tiles()", signature_.name));
  for (const tile::TilesOp domain : domains) {
    if (domain->getParentOfType<tile::TilesOp>()) {
      compiler::refuse(
          domain->getLoc(),
          "one loop over tiles() cannot stand in another; use loop() here, or put this one after "
          "it as a phase of its own");
    }
  }
  kernel_->setLoc(domains.empty() ? stores[0]->getLoc() : domains[0]->getLoc());
  settle_roles(kernel_);
  record_expectations();
  pad_axes();
  return kernel_;
}

void Tracer::refuse(const std::string& message) const { compiler::refuse(builder_.getLoc(), message); }

std::string Tracer::describe(const Traced& tile, std::string_view fallback) const {
  std::vector<std::string> names;
  for (const int id : tile.axes) names.push_back(axes_[id].name);
  const std::string shape = names.empty() ? "" : fmt::format("[{}]", fmt::join(names, ", "));
  return fmt::format("{} is {}{}", tile.spelling.empty() ? fallback : tile.spelling,
                     name_of(dtype_of(tile.value.getType())), shape);
}

Tile Tracer::make(Traced value) {
  Tile tile;
  assign(tile, value);
  return tile;
}

void Tracer::assign(Tile& tile, const Traced& value) {
  if (tile.trace_ != id_) {
    if (unused_variables_.empty()) {
      unused_variables_.push_back(static_cast<int>(variables_.size()));
      variables_.emplace_back();
    }
    tile.trace_ = id_;
    tile.variable_ = unused_variables_.back();
    unused_variables_.pop_back();
  }
  variables_[tile.variable_].content = value;
  variables_[tile.variable_].lost.clear();
}

void Tracer::copy(const Tile& from, Tile& to) {
  if (active == nullptr || from.trace_ != active->id_) {
    // An empty tile stays a variable, so that a loop sees that it lost its value.
    if (active != nullptr && to.trace_ == active->id_) active->assign(to, {});
    return;
  }
  const Variable source = active->variables_[from.variable_];
  active->assign(to, source.content);
  active->variables_[to.variable_].lost = source.lost;
}

void Tracer::drop(Tile& tile) noexcept {
  if (active == nullptr || tile.trace_ != active->id_) return;
  Variable& variable = active->variables_[tile.variable_];
  variable = {.generation = variable.generation + 1};
  active->unused_variables_.push_back(tile.variable_);
}

Traced Tracer::read(const Tile& tile) {
  if (tile.trace_ == id_) {
    const Variable& variable = variables_[tile.variable_];
    if (variable.content.value) return variable.content;
    if (!variable.lost.empty()) refuse(variable.lost);
  }
  refuse("this tile has no value: nothing in this kernel was assigned to it");
}

Traced Tracer::read(const Operand& operand) {
  const auto constant = [&](mlir::TypedAttr number) {
    return Traced{arith::ConstantOp::create(builder_, number)};
  };
  switch (operand.literal_) {
    case Operand::Literal::none: break;
    case Operand::Literal::boolean: return constant(builder_.getBoolAttr(operand.integer_ != 0));
    case Operand::Literal::real: return constant(builder_.getF32FloatAttr(static_cast<float>(operand.real_)));
    case Operand::Literal::integer:
      return constant(builder_.getIntegerAttr(
          builder_.getIntegerType(llvm::isInt<32>(operand.integer_) ? 32 : 64), operand.integer_));
  }
  return read(operand.tile_);
}

}  // namespace compiler

using compiler::Tracer;

Tile::Tile(const Operand& operand, std::nullptr_t) {
  Tracer& tracer = Tracer::at(operand.here());
  tracer.assign(*this, tracer.read(operand));
}

Tile::Tile(const Axis& axis, Here here) {
  Tracer& tracer = Tracer::at(here);
  tracer.assign(*this, tracer.coordinates(tracer.id_of(axis)));
}

Tile::Tile(const Tile& other) { Tracer::copy(other, *this); }

Tile& Tile::operator=(const Tile& other) {
  if (this != &other) Tracer::copy(other, *this);
  return *this;
}

Tile::~Tile() { Tracer::drop(*this); }

DType Tile::dtype(Here here) const {
  return compiler::dtype_of(Tracer::at(here).read(*this).value.getType());
}

Scalar::Scalar(detail::Position position) {
  Tracer& tracer = Tracer::at({});
  tracer.assign(*this, {tracer.parameter(position.index)});
}

}  // namespace kiln
