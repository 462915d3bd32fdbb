#include "compiler/graph/levels.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "compiler/graph/constant.h"

namespace kiln::graph {
namespace {

constexpr std::array parts{&Levels::stored, &Levels::scale, &Levels::zero};

std::optional<Levels> joined(std::span<const ConstantPointer> matrices, std::int64_t axis) {
  std::vector<Levels> all;
  for (const ConstantPointer& matrix : matrices) {
    const std::optional<Levels> own = matrix->levels()->unblocked(axis);
    if (!own) return std::nullopt;
    all.push_back(*own);
    if (own->block != all[0].block || own->bits != all[0].bits || own->offset != all[0].offset)
      return std::nullopt;
  }
  Levels result = all[0];
  for (const auto part : parts) {
    const auto type_of = [&](const Levels& levels) {
      return levels.*part ? std::optional((levels.*part)->dtype()) : std::nullopt;
    };
    if (std::ranges::count(all, type_of(result), type_of) != std::ssize(all)) return std::nullopt;
    if (!(result.*part)) continue;
    Node node{Kind::concat, (result.*part)->dtype(), (result.*part)->shape(), {axis}};
    node.shape[axis] = 0;
    std::vector<ConstantPointer> pieces;
    for (const Levels& levels : all) node.shape[axis] += pieces.emplace_back(levels.*part)->shape()[axis];
    result.*part = Constant::folded(node, pieces);
  }
  return result;
}

}  // namespace

std::optional<Levels> Levels::unblocked(std::int64_t axis) const {
  if (block[axis] == 1) return *this;
  if (scale->shape()[axis] > 1) return std::nullopt;
  Levels result = *this;
  Shape shape = scale->shape();
  shape[axis] = stored->shape()[axis];
  result.block[axis] = 1;
  for (ConstantPointer* part : {&result.scale, &result.zero})
    if (*part) *part = Constant::folded({Kind::broadcast, (*part)->dtype(), shape}, {*part});
  return result;
}

ConstantPointer Levels::packed() const {
  if (bits == 8) return stored;
  const int each = 8 / bits;
  const std::int64_t rows = stored->shape()[0];
  const Shape shape{(rows + each - 1) / each, stored->shape()[1]};
  return Constant::computed(
      uint8, shape, fmt::format("pack {}", bits), stored, [=, bits = bits](const HostTensor& from) {
        HostTensor to = HostTensor::make(uint8, shape);
        to.view.strides = {1, shape[0]};
        const auto mask = static_cast<std::byte>((1 << bits) - 1);
        for (std::int64_t column = 0; column < shape[1]; ++column) {
          const std::byte* source = from.memory.get() + from.view.offset + column * from.view.strides[1];
          std::byte* target = to.memory.get() + column * shape[0];
          for (std::int64_t row = 0; row < rows; ++row)
            target[row * bits / 8] |= (source[row * from.view.strides[0]] & mask) << (row * bits % 8);
        }
        return to;
      });
}

std::optional<Levels> levels_after(const Node& node, std::span<const ConstantPointer> operands) {
  if (!std::ranges::all_of(operands,
                           [](const ConstantPointer& operand) { return operand->levels() != nullptr; }))
    return std::nullopt;
  if (node.kind == Kind::concat) return joined(operands, node.numbers[0]);
  Levels levels = *operands[0]->levels();
  // fp32 holds each product as the kernel has it, so rounding that is rounding once.
  if (node.kind == Kind::pointwise && node.chain[0].function == Function::cast &&
      operands[0]->dtype() == fp32 && size_of(node.dtype) == 2)
    return levels;
  if (node.kind != Kind::transpose || node.numbers != Shape{1, 0}) return std::nullopt;
  std::swap(levels.block[0], levels.block[1]);
  for (const auto part : parts) {
    if (ConstantPointer& own = levels.*part)
      own = Constant::folded({Kind::transpose, own->dtype(), {own->shape()[1], own->shape()[0]}, {1, 0}},
                             {own});
  }
  return levels;
}

ConstantPointer unpacked(const ConstantPointer& bytes, int bits) {
  Shape shape = bytes->shape();
  shape.back() *= 8 / bits;
  return Constant::computed(uint8, shape, fmt::format("unpack {}", bits), bytes,
                            [=](const HostTensor& given) {
                              const HostTensor from = given.packed();
                              HostTensor to = HostTensor::make(uint8, shape);
                              const auto mask = static_cast<std::byte>((1 << bits) - 1);
                              for (std::int64_t i = 0, count = count_of(shape); i < count; ++i)
                                to.memory.get()[i] = from.memory.get()[i * bits / 8] >> (i * bits % 8) & mask;
                              return to;
                            });
}

}  // namespace kiln::graph
