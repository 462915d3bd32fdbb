#include "compiler/jit/repack.h"

#include "compiler/compiler.h"
#include "runtime/rules.h"

namespace kiln::detail {
namespace {

alignas(Workspace::alignment) std::byte nowhere;

Tensor with_aligned_pitch(Tensor tensor, int dense) {
  if (!rules::lay_out_rows(&tensor, size_of(tensor.dtype), dense))
    throw UserError("a tensor is too large to repack; use repack=off");
  tensor.data = &nowhere;
  return tensor;
}

}  // namespace

std::int64_t aligned_pitch(std::int64_t length, DType dtype) {
  return rules::aligned_pitch(length, size_of(dtype));
}

Repacking::Repacking(const Declaration& declaration, std::span<const Argument> originals)
    : originals_(originals) {
  for (std::size_t i = 0; i < originals.size(); ++i) {
    repacked_[i] = originals[i];
    dense_[i] = -1;
    if (declaration.parameters[i].access != Access::in || declaration.parameters[i].storage ||
        originals[i].tensor.rank < 2)
      continue;
    const compiler::ArgumentClass kind = compiler::classify(originals[i]);
    if (kind.mappable) continue;
    dense_[i] = kind.dense >= 0 ? kind.dense : kind.rank - 1;
    repacked_[i].tensor = with_aligned_pitch(originals[i].tensor, dense_[i]);
    bytes_ += Workspace::padded(repacked_[i].tensor.extent());
  }
}

void Repacking::copy(const std::shared_ptr<Device>& device, Workspace& workspace) {
  auto* next = static_cast<std::byte*>(workspace.take(Workspace::Part::repacked, bytes_));
  for (std::size_t i = 0; i < originals_.size(); ++i) {
    Tensor& to = repacked_[i].tensor;
    if (dense_[i] < 0 || to.extent() == 0) continue;
    to.data = next;
    next += Workspace::padded(to.extent());
    launch_copy(device, workspace.stream(), originals_[i].tensor.transposed(dense_[i], -1),
                to.transposed(dense_[i], -1));
  }
}

}  // namespace kiln::detail
