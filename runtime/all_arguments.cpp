#include "runtime/all_arguments.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "kiln/error.h"
#include "runtime/rules.h"
#include "runtime/workspace.h"

namespace kiln {
namespace {

alignas(Workspace::alignment) std::byte nowhere;

}  // namespace

Tensor scratch_tensor(const LaunchDescription::Scratch& scratch, std::span<const Argument> arguments) {
  Tensor tensor{.data = &nowhere, .dtype = scratch.dtype, .rank = static_cast<int>(scratch.sizes.size())};
  for (int i = 0; i < tensor.rank; ++i) tensor.sizes.at(i) = scratch.sizes[i].evaluate(arguments);
  if (!rules::lay_out_rows(&tensor, size_of(tensor.dtype), scratch.dense)) {
    throw UserError(
        fmt::format("{}: the scratch tensor '{}' would be {}, but sizes go from 0 to {} and the whole must "
                    "fit in memory",
                    scratch.line, scratch.name, tensor.str(), max_size));
  }
  return tensor;
}

AllArguments::AllArguments(const LaunchDescription& description, std::span<const Argument> given)
    : given_(given.size()), size_(given.size()) {
  std::ranges::copy(given, all_.begin());
  for (const LaunchDescription::Scratch& scratch : description.scratch) {
    const Tensor tensor = scratch_tensor(scratch, view());
    all_.at(size_++).tensor = tensor;
    scratch_bytes_ += Workspace::padded(tensor.extent());
  }
  for (const LaunchDescription::Loop& loop : description.loops) {
    if (std::cmp_less(loop.argument, size_)) continue;
    set_count(loop, loop.from.evaluate(view()));
    ++size_;
  }
}

void AllArguments::place_scratch(void* memory) {
  auto* next = static_cast<std::byte*>(memory);
  for (Argument& argument : std::span(all_).first(size_).subspan(given_)) {
    if (argument.kind != Argument::Kind::tensor || argument.tensor.extent() == 0) continue;
    argument.tensor.data = next;
    next += Workspace::padded(argument.tensor.extent());
  }
}

}  // namespace kiln
