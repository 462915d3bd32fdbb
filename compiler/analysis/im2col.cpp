#include "compiler/analysis/im2col.h"

#include "compiler/analysis/scalars.h"

namespace kiln::compiler {
namespace {

std::optional<Im2col::Side> side_of(Value index) {
  auto sum = index.getDefiningOp<tile::MapOp>();
  const auto mark = sum ? sum->getAttrOfType<mlir::DenseI32ArrayAttr>("im2col") : mlir::DenseI32ArrayAttr();
  if (!mark || mark.size() != 4) return std::nullopt;
  // A tensor map of rank 4 has 3 bits for a step, and 8 for a corner; an instruction has 8 for an offset.
  if (mark[0] > 8 || !llvm::isInt<8>(mark[1]) || !llvm::isInt<8>(mark[2]) || !llvm::isUInt<8>(mark[3]))
    return std::nullopt;
  return Im2col::Side{.step = mark[0], .lower = mark[1], .upper = mark[2], .offset = sum.getInputs()[1]};
}

tile::MapOp quotient(Value value) {
  auto map = value.getDefiningOp<tile::MapOp>();
  return map && map.getFunction() == MathFunction::divide ? map : tile::MapOp();
}

}  // namespace

std::optional<Im2col> Im2col::of(const TensorAccess& access) {
  constexpr int channels = 3;
  if (access.type().getRank() != 4 || access.type().getDense() != channels || !access.type().getMappable() ||
      !range_axis(access.indices[channels]) || !access.dense_axis() || access.row_alignment() < 16) {
    return std::nullopt;
  }
  const Value limit = access.limits[channels];
  if (!formula_of(limit) || limit.getDefiningOp<arith::MaxSIOp>()) return std::nullopt;

  auto across = side_of(access.indices[2]);
  auto down = side_of(access.indices[1]);
  tile::MapOp image = quotient(access.indices[0]);
  tile::MapOp row = image ? quotient(image.getInputs()[0]) : tile::MapOp();
  if (!across || !down || !row || !range_axis(row.getInputs()[0])) return std::nullopt;
  across->places = row.getInputs()[1];
  down->places = image.getInputs()[1];
  return Im2col{start_of(row.getInputs()[0]), {*across, *down}};
}

}  // namespace kiln::compiler
