#include "compiler/trace/scratch.h"

#include <fmt/format.h>

#include "compiler/analysis/scalars.h"
#include "compiler/trace/tracer.h"
#include "runtime/all_arguments.h"

namespace kiln {
namespace compiler {

Value add_parameter(tile::KernelOp kernel, Location location, StringRef name, Type type) {
  if (kernel.getBody()->getNumArguments() == max_arguments) {
    refuse(location, fmt::format("the kernel needs more than {} parameters, scratch tensors and loops around "
                                 "phases in all; use fewer, larger tensors",
                                 max_arguments));
  }
  SmallVector<mlir::Attribute> names(kernel.getParameters().getValue());
  names.push_back(StringAttr::get(kernel.getContext(), name));
  kernel.setParametersAttr(mlir::ArrayAttr::get(kernel.getContext(), names));
  return kernel.getBody()->addArgument(type, mlir::UnknownLoc::get(kernel.getContext()));
}

Value add_scratch_parameter(tile::KernelOp kernel, Location location,
                            const LaunchDescription::Scratch& scratch, bool whole, bool mappable) {
  mlir::MLIRContext* context = kernel.getContext();
  return add_parameter(
      kernel, location, scratch.name,
      tile::ViewType::get(context, type_of(context, scratch.dtype), static_cast<int>(scratch.sizes.size()),
                          scratch.dense, tma_alignment, whole, mappable, true));
}

int Tracer::add_scratch(DType dtype, std::initializer_list<Operand> sizes, std::string_view name) {
  if (!regions_.empty())
    refuse("scratch: all tiles and trips share this tensor, so declare it outside loops and when()");
  if (sizes.size() < 1 || sizes.size() > max_rank)
    refuse(fmt::format("scratch: a tensor has 1 to {} sizes, not {}", max_rank, sizes.size()));
  if (size_of(dtype) == 0 || dtype == fp64) refuse("scratch: kernels do not take this element type");
  LaunchDescription::Scratch scratch{
      std::string(name), line_of(builder_.getLoc()), dtype, {}, static_cast<int>(sizes.size()) - 1};
  bool whole = false;
  for (const Operand& operand : sizes) {
    const Value size = integer(operand, "scratch: a size");
    const std::optional<Formula> known = formula_of(size);
    if (!known) {
      refuse(
          "scratch: the host needs each size before the launch; make it from numbers, sizes and integer "
          "Scalars, with + - * / % min and max");
    }
    scratch.sizes.push_back(*known);
    whole = known_divisor(size) * size_of(dtype) >= tma_alignment;
  }
  const Argument example{.tensor = scratch_tensor(scratch, arguments_)};
  add_scratch_parameter(kernel_, builder_.getLoc(), scratch, whole, classify(example).mappable);
  arguments_.push_back(example);
  signature_.parameters.push_back({scratch.name, Access::in_out});
  scratch_.push_back(std::move(scratch));
  return static_cast<int>(arguments_.size()) - 1;
}

}  // namespace compiler

detail::Position detail::View::add_scratch(DType dtype, std::initializer_list<Operand> sizes,
                                           std::string_view name, const Here& here) {
  return {compiler::Tracer::at(here).add_scratch(dtype, sizes, name)};
}

}  // namespace kiln
