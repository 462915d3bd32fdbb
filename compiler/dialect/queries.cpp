#include "compiler/dialect/queries.h"

#include <fmt/format.h>
#include <llvm/Support/Path.h>

#include "kiln/error.h"

namespace kiln::compiler {

ArrayRef<StringAttr> axes_of(Type type) {
  if (auto tile = dyn_cast<tile::TileType>(type)) return tile.getAxes();
  return {};
}

std::vector<std::string> axis_names(Type type) {
  std::vector<std::string> names;
  for (const StringAttr axis : axes_of(type)) names.push_back(axis.str());
  return names;
}

bool has_axis(Type type, StringRef axis) {
  return llvm::any_of(axes_of(type), [&](StringAttr own) { return own == axis; });
}

Layout layout_of(Type type) {
  if (auto tile = dyn_cast<tile::TileType>(type)) return tile.getLayout();
  return {};
}

Type with_layout(Type type, const Layout& layout) {
  if (!isa<tile::TileType>(type)) return type;
  return tile::TileType::get(type.getContext(), axes_of(type), element_of(type),
                             layout.restricted_to(axis_names(type)));
}

Type with_element(Type type, Type element) {
  if (!isa<tile::TileType>(type)) return element;
  return tile::TileType::get(type.getContext(), axes_of(type), element, layout_of(type));
}

Type element_of(Type type) {
  return llvm::TypeSwitch<Type, Type>(type)
      .Case<tile::TileType, tile::ViewType, sched::BufferType>(
          [](auto shaped) { return shaped.getElement(); })
      .Default(type);
}

Type type_of(mlir::MLIRContext* context, DType dtype) {
  switch (dtype) {
    case boolean: return mlir::IntegerType::get(context, 1);
    case uint8:
    case uint32: return mlir::IntegerType::get(context, 8 * size_of(dtype), mlir::IntegerType::Unsigned);
    case int8:
    case int32:
    case int64: return mlir::IntegerType::get(context, 8 * size_of(dtype));
    case e4m3: return mlir::Float8E4M3FNType::get(context);
    case e5m2: return mlir::Float8E5M2Type::get(context);
    case fp16: return mlir::Float16Type::get(context);
    case bf16: return mlir::BFloat16Type::get(context);
    case tf32: return mlir::FloatTF32Type::get(context);
    case fp32: return mlir::Float32Type::get(context);
    case fp64: return mlir::Float64Type::get(context);
  }
  return {};
}

DType dtype_of(Type type) {
  const Type element = element_of(type);
  for (const DType dtype :
       {fp32, int32, bf16, boolean, fp16, int64, tf32, int8, uint8, e4m3, e5m2, uint32, fp64}) {
    if (type_of(type.getContext(), dtype) == element) return dtype;
  }
  throw InternalError("the IR holds an element type that Kiln does not know");
}

SharedLayout shared_layout_of(sched::BufferType buffer) {
  if (buffer.getArrangement() == sched::Arrangement::swizzled)
    return SharedLayout::of(buffer.getRows(), buffer.getColumns(), element_bytes(buffer));
  return {buffer.getRows(), buffer.getColumns(), element_bytes(buffer), 16,
          static_cast<SharedLayout::Arrangement>(buffer.getArrangement())};
}

tile::KernelOp kernel_of(Operation* op) {
  if (auto kernel = dyn_cast<tile::KernelOp>(op)) return kernel;
  return op->getParentOfType<tile::KernelOp>();
}

tile::AxisAttr axis_of(tile::KernelOp kernel, StringRef name) {
  for (const auto axis : kernel.getAxes().getAsRange<tile::AxisAttr>()) {
    if (axis.getName() == name) return axis;
  }
  throw InternalError(fmt::format("the kernel declares no axis {}", name.str()));
}

int element_count(tile::KernelOp kernel, Type type) {
  int count = 1;
  for (const StringAttr axis : axes_of(type)) count *= size_of_axis(kernel, axis);
  return count;
}

std::string parameter_name(Value parameter) {
  const auto argument = llvm::cast<BlockArgument>(parameter);
  auto kernel = llvm::cast<tile::KernelOp>(argument.getOwner()->getParentOp());
  return llvm::cast<StringAttr>(kernel.getParameters()[argument.getArgNumber()]).str();
}

Value condition_of(Operation* loop) {
  auto counted = dyn_cast<scf::ForOp>(loop);
  if (!counted || loop_axis(loop)) return {};
  const auto ends = counted.getOps<tile::AgainOp>();
  return ends.empty() ? Value() : (*ends.begin()).getCondition();
}

tile::PhaseAttr phase_of(tile::KernelOp kernel) {
  if (const tile::PhaseAttr phase = kernel.getPhaseAttr()) return phase;
  return tile::PhaseAttr::get(kernel.getContext(), tile::Work::persistent, 0, 1, 1, 1, false, 1, 0, false, 0,
                              0, false, false);
}

tile::TeamAttr team_of(tile::KernelOp kernel) {
  return kernel.getTeam().value_or(tile::TeamAttr::get(kernel.getContext(), warpgroup_warps, false, true, 1));
}

tile::MemoryAttr memory_of(tile::KernelOp kernel) {
  return kernel.getMemory().value_or(tile::MemoryAttr::get(kernel.getContext(), 0, 0, 0, 0));
}

tile::LoopAttr pipeline_of(Operation* loop) {
  const StringAttr axis = loop_axis(loop);
  if (const mlir::ArrayAttr loops = axis ? kernel_of(loop).getLoopsAttr() : mlir::ArrayAttr()) {
    for (const auto own : loops.getAsRange<tile::LoopAttr>())
      if (own.getAxis() == axis) return own;
  }
  return tile::LoopAttr::get(loop->getContext(), StringAttr::get(loop->getContext()), 1, false, false);
}

const Chip& chip_of(tile::KernelOp kernel) { return chip_of(parse_target(kernel.getTarget().value_or(""))); }

sched::ChannelOp channel_of(Operation* op) {
  if (op == nullptr || op->getNumOperands() != 1) return {};
  return op->getOperand(0).getDefiningOp<sched::ChannelOp>();
}

sched::RoleOp role_of(Operation* op) { return op->getParentOfType<sched::RoleOp>(); }

tile::MapOp map_of(Value value, MathFunction function) {
  auto map = value.getDefiningOp<tile::MapOp>();
  return map && map.getFunction() == function ? map : tile::MapOp();
}

bool is_arithmetic(Operation* op) {
  if (auto map = dyn_cast<tile::MapOp>(op)) return !map.getCode();
  return isa<tile::RangeOp, tile::SizeOp>(op) || isa<arith::ArithDialect>(op->getDialect());
}

std::optional<std::int64_t> constant_of(Value value) {
  llvm::APInt number;
  if (!mlir::matchPattern(value, mlir::m_ConstantInt(&number))) return std::nullopt;
  return number.getBitWidth() == 1 ? static_cast<std::int64_t>(number.getZExtValue()) : number.getSExtValue();
}

std::optional<double> number_of(Value value) {
  if (auto map = value.getDefiningOp<tile::MapOp>()) {
    if (map.getInputs().size() != 1) return std::nullopt;
    const auto number = number_of(map.getInputs()[0]);
    // Any other number may change in a cast.
    const bool kept = map.getFunction() == MathFunction::cast && number == 0.0;
    return map.getFunction() == MathFunction::broadcast || kept ? number : std::nullopt;
  }
  if (const auto integer = constant_of(value)) return static_cast<double>(*integer);
  llvm::APFloat real(0.0F);
  if (mlir::matchPattern(value, mlir::m_ConstantFloat(&real))) return real.convertToDouble();
  return std::nullopt;
}

Value create_zeros(Builder& builder, Type type) {
  const Value zero = arith::ConstantOp::create(builder, builder.getZeroAttr(element_of(type)));
  if (!isa<tile::TileType>(type)) return zero;
  return tile::MapOp::create(builder, type, MathFunction::broadcast, zero, StringAttr());
}

std::string line_of(Location location) {
  const auto line = location->findInstanceOf<mlir::FileLineColLoc>();
  if (!line) return {};
  return fmt::format("{}:{}", llvm::sys::path::filename(line.getFilename()).str(), line.getLine());
}

Location named(Location location, const llvm::Twine& name) {
  if (auto old = dyn_cast<mlir::NameLoc>(location)) location = old.getChildLoc();
  return mlir::NameLoc::get(StringAttr::get(location.getContext(), name), location);
}

StringRef name_hint(Location location) {
  if (auto name = dyn_cast<mlir::NameLoc>(location)) return name.getName();
  return {};
}

void refuse(Location location, const std::string& message) {
  const std::string line = line_of(location);
  throw UserError(line.empty() ? message : line + ": " + message);
}

}  // namespace kiln::compiler
