// Sorts and histograms. A sort orders integers that hold a key above its position, so no two are equal and
// the order is stable. Keys and payloads are then read at the positions.
#include <fmt/format.h>

#include "compiler/trace/tracer.h"

namespace kiln {
namespace {

using compiler::Traced;
using compiler::Tracer;

/// Integers of 8 bytes fill 64 KB of shared memory at this length, which every target has.
constexpr int position_bits = 13;
constexpr int longest_sort = 1 << position_bits;

/// An int32 that orders as `x` does. Zeros are equal, and so are NaNs, which are above infinity. For a type
/// of 16 bits or fewer, the bits of a position are free.
Tile ordinal_of(const Tile& x) {
  const DType dtype = x.dtype();
  if (dtype == uint32) return cast(x, int32) ^ INT32_MIN;
  if (!is_float(dtype)) return dtype == int32 ? x : x * longest_sort;
  constexpr int infinite = 0x7f800000;
  const Tile bits = bitcast(cast(x, fp32), int32);
  const Tile magnitude = bits & INT32_MAX;
  return where(magnitude > infinite, infinite + longest_sort, where(bits < 0, -magnitude, magnitude));
}

Tile gathered(Tracer& tracer, const Traced& x, const Axis& axis, const Tile& positions) {
  return tracer.take(x, tracer.id_of(axis), tracer.read(positions));
}

/// The positions in the tile of `keys` in their order. Those outside the domain stay last.
Tile order_of(Tracer& tracer, const Tile& keys, const Axis& axis, bool descending) {
  if (keys.dtype() == int64) {
    const Tile by_low = order_of(tracer, cast(keys, uint32), axis, descending);
    const Tile high = gathered(tracer, tracer.read(cast(keys >> 32, int32)), axis, by_low);
    return gathered(tracer, tracer.read(by_low), axis, order_of(tracer, high, axis, descending));
  }
  const int id = tracer.id_of(axis);
  const Tile ordinal = descending ? ordinal_of(keys) ^ -1 : ordinal_of(keys);
  const Tile rank = tracer.make(tracer.masked(tracer.read(ordinal), id, INT32_MAX));
  const Tile above =
      size_of(keys.dtype()) < 4 ? rank & -longest_sort : cast(rank, int64) * (std::int64_t{1} << 32);
  Traced packed = tracer.read(above | (axis - axis.first()));
  packed.value = compiler::tile::SortOp::create(tracer.builder(), packed.value.getType(), packed.value,
                                                tracer.axis(id).name);
  return cast(tracer.make(packed) & (longest_sort - 1), int32);
}

}  // namespace

std::vector<Tile> detail::sorted(const Operand& keys, const Axis& axis, bool descending, const Axis* first,
                                 Operands payloads) {
  const Tracer::Line line(keys.here());
  Tracer& tracer = line.tracer;
  const std::string_view function = first != nullptr ? "top_k" : "sort";
  const int id = tracer.id_of(axis);
  const std::string name = tracer.axis(id).name;
  const Traced given = tracer.read(keys);
  tracer.require_axis(function, given, id);
  const int length = tracer.fixed_length(function, id);
  if (length > longest_sort) {
    tracer.refuse(
        fmt::format("{}: {} has {} elements, but one tile sorts at most {}\n  note: the stock kernel "
                    "sort takes rows of any length",
                    function, name, length, longest_sort));
  }
  if (tracer.axis(id).kind != compiler::tile::AxisKind::fixed && !llvm::isPowerOf2_32(length))
    tracer.refuse(fmt::format("{}: the tiles of {} have {} elements; give by() a power of two", function,
                              name, length));
  if (dtype_of(given) == fp64)
    tracer.refuse(fmt::format("{}: the keys are fp64; cast() them to fp32", function));
  if (first != nullptr) {
    const int k = tracer.id_of(*first);
    if (k != id && llvm::is_contained(given.axes, k))
      tracer.refuse(fmt::format("top_k: {}, which has axis {} already", tracer.describe(given, "the tile"),
                                tracer.axis(k).name));
    if (const int count = tracer.whole_length(function, k); count > length)
      tracer.refuse(
          fmt::format("top_k: {} elements are wanted, but a tile of {} has {}", count, name, length));
  }

  Tile order = order_of(tracer, tracer.make(given), axis, descending);
  if (first != nullptr) order = gathered(tracer, tracer.read(order), axis, *first);
  // A loop's last tile may have fewer elements than are wanted.
  const bool may_lack = first != nullptr && tracer.axis(id).kind != compiler::tile::AxisKind::fixed;
  const auto in_order = [&](const Traced& x, const Operand& lacking) {
    tracer.require_axis(function, x, id);
    return gathered(tracer, may_lack ? tracer.masked(x, id, lacking) : x, axis, order);
  };
  const Tile place = order + axis.first();
  std::vector<Tile> results{in_order(given, compiler::extreme_of(dtype_of(given), false)),
                            may_lack ? where(place < axis.limit(), place, -1) : place};
  for (const Operand& payload : payloads) results.push_back(in_order(tracer.read(payload), 0));
  return results;
}

Tile detail::count_into(const Operand& x, const Axis& axis, const Axis& bins, const Operand& weights) {
  const Tracer::Line line(x.here());
  Tracer& tracer = line.tracer;
  const int along = tracer.id_of(axis);
  const int into = tracer.id_of(bins);
  static_cast<void>(tracer.whole_length("histogram", into));
  tracer.require_axis("histogram", tracer.read(x), along);
  const Traced values = tracer.narrow_index(x, "histogram: each value");
  const Traced terms =
      tracer.convert(tracer.read(weights), compiler::promoted(dtype_of(tracer.read(weights))));
  llvm::SetVector<int> all(values.axes.begin(), values.axes.end());
  all.insert_range(terms.axes);
  if (all.contains(into))
    tracer.refuse(
        fmt::format("histogram: the values or the weights have axis {} already", tracer.axis(into).name));
  const Traced counted = tracer.masked(tracer.broadcast(values, all.getArrayRef()), along, -1);
  llvm::SmallVector<int> axes(all.begin(), all.end());
  std::ranges::replace(axes, along, into);
  return tracer.make({compiler::tile::HistogramOp::create(
                          tracer.builder(), tracer.type_for(axes, dtype_of(terms)), counted.value,
                          terms.value, tracer.axis(along).name, tracer.axis(into).name),
                      axes});
}

}  // namespace kiln
