// Scans, selection and random numbers.
//
// `using namespace kiln` brings in none of these names. A call finds them through its `Tile` or `Axis`, and
// as templates they yield to a program's own function of the name.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "kiln/tile.h"

namespace kiln::detail {

using Operands = std::span<const Operand>;
/// Takes the earlier elements, then the later ones.
using Combiner = std::function<std::vector<Tile>(const std::vector<Tile>&)>;
using Further = const std::optional<Operand>&;
enum class Sweep : std::uint8_t { reduce, forward, backward };
enum class Distribution : std::uint8_t { bits, uniform, normal };

std::vector<Tile> combine(Sweep sweep, Operands tiles, const Axis& axis, const Combiner& function,
                          const std::vector<Tile*>& carried);
Tile running_sum(const Operand& x, const Axis& axis, Tile* carried);
Tile place_of_extreme(const Operand& x, const Axis& axis, bool largest);
/// With `first`, only as many elements as that axis has.
std::vector<Tile> sorted(const Operand& keys, const Axis& axis, bool descending, const Axis* first,
                         Operands payloads);
Tile count_into(const Operand& x, const Axis& axis, const Axis& bins, const Operand& weights);
Tile draw(Distribution distribution, const Operand& seed,
          std::initializer_list<std::optional<Operand>> coordinates);
Tile high_half(const Operand& a, const Operand& b);
Tile renamed(const Operand& x, const Axis& from, const Axis& to);
Tile joined(const Operand& a, const Axis& of_a, const Operand& b, const Axis& of_b, const Axis& to);

template <std::size_t Count>
std::array<Tile, Count> as_array(const std::vector<Tile>& tiles) {
  std::array<Tile, Count> array;
  for (std::size_t i = 0; i < Count; ++i) array[i] = tiles[i];
  return array;
}

template <std::size_t Count, class Function, class... Carried>
std::array<Tile, Count> combine_by(Sweep sweep, const Operand* tiles, const Axis& axis,
                                   const Function& function, Carried&... carried) {
  static_assert(sizeof...(Carried) == 0 || sizeof...(Carried) == Count,
                "a scan carries one variable for each of its tiles, or none");
  const auto combiner = [&](const std::vector<Tile>& elements) -> std::vector<Tile> {
    const auto joint = std::apply(function, as_array<2 * Count>(elements));
    if constexpr (std::convertible_to<decltype(joint), Tile>) {
      return {joint};
    } else {
      return std::apply([](const auto&... each) { return std::vector<Tile>{each...}; }, joint);
    }
  };
  return as_array<Count>(combine(sweep, {tiles, Count}, axis, combiner, {&carried...}));
}

}  // namespace kiln::detail

// A braced list gives its length only to a C array.
// NOLINTBEGIN(modernize-avoid-c-arrays)
namespace kiln::by_argument {

/// Drops `axis` by an associative `function(earlier, later)`, which need not be commutative.
template <class Function>
Tile reduce(const Operand& x, const Axis& axis, const Function& function) {
  return detail::combine_by<1>(detail::Sweep::reduce, &x, axis, function)[0];
}
/// `function` takes an earlier element of each tile, then a later one of each, and gives an array or a tuple.
template <std::size_t Count, class Function>
std::array<Tile, Count> reduce(const Operand (&tiles)[Count], const Axis& axis, const Function& function) {
  return detail::combine_by<Count>(detail::Sweep::reduce, tiles, axis, function);
}

/// Each element is what `reduce` gives up to and with it. `carried` variables count as the elements before
/// the tile, and are assigned the last one.
template <class Function, std::same_as<Tile>... Carried>
Tile scan(const Operand& x, const Axis& axis, const Function& function, Carried&... carried) {
  return detail::combine_by<1>(detail::Sweep::forward, &x, axis, function, carried...)[0];
}
template <std::size_t Count, class Function, std::same_as<Tile>... Carried>
std::array<Tile, Count> scan(const Operand (&tiles)[Count], const Axis& axis, const Function& function,
                             Carried&... carried) {
  return detail::combine_by<Count>(detail::Sweep::forward, tiles, axis, function, carried...);
}

/// The same from the last element to the first, so "earlier" means at a higher coordinate.
template <class Function, std::same_as<Tile>... Carried>
Tile scan_backward(const Operand& x, const Axis& axis, const Function& function, Carried&... carried) {
  return detail::combine_by<1>(detail::Sweep::backward, &x, axis, function, carried...)[0];
}
template <std::size_t Count, class Function, std::same_as<Tile>... Carried>
std::array<Tile, Count> scan_backward(const Operand (&tiles)[Count], const Axis& axis,
                                      const Function& function, Carried&... carried) {
  return detail::combine_by<Count>(detail::Sweep::backward, tiles, axis, function, carried...);
}

/// The inclusive sums. With `carried`, they start from it, and it gains the tile's sum.
template <class = void>
Tile cumsum(const Operand& x, const Axis& axis) {
  return detail::running_sum(x, axis, nullptr);
}
template <class = void>
Tile cumsum(const Operand& x, const Axis& axis, Tile& carried) {
  return detail::running_sum(x, axis, &carried);
}

/// The int32 coordinate of the largest element: the first on a tie, and the first NaN if there is one.
template <class = void>
Tile argmax(const Operand& x, const Axis& axis) {
  return detail::place_of_extreme(x, axis, true);
}
template <class = void>
Tile argmin(const Operand& x, const Axis& axis) {
  return detail::place_of_extreme(x, axis, false);
}

/// The keys in stable order, the coordinates that they came from, and then each payload in the same order.
template <class = void>
std::array<Tile, 2> sort(const Operand& keys, const Axis& axis) {
  return detail::as_array<2>(detail::sorted(keys, axis, false, nullptr, {}));
}
template <std::size_t Count>
std::array<Tile, Count + 2> sort(const Operand& keys, const Axis& axis, const Operand (&payloads)[Count]) {
  return detail::as_array<Count + 2>(detail::sorted(keys, axis, false, nullptr, payloads));
}
template <class = void>
std::array<Tile, 2> sort_descending(const Operand& keys, const Axis& axis) {
  return detail::as_array<2>(detail::sorted(keys, axis, true, nullptr, {}));
}
template <std::size_t Count>
std::array<Tile, Count + 2> sort_descending(const Operand& keys, const Axis& axis,
                                            const Operand (&payloads)[Count]) {
  return detail::as_array<Count + 2>(detail::sorted(keys, axis, true, nullptr, payloads));
}

/// The start of `sort_descending`, along the `axis()` `k`.
template <class = void>
std::array<Tile, 2> top_k(const Operand& keys, const Axis& axis, const Axis& k) {
  return detail::as_array<2>(detail::sorted(keys, axis, true, &k, {}));
}
template <std::size_t Count>
std::array<Tile, Count + 2> top_k(const Operand& keys, const Axis& axis, const Axis& k,
                                  const Operand (&payloads)[Count]) {
  return detail::as_array<Count + 2>(detail::sorted(keys, axis, true, &k, payloads));
}

/// For each coordinate of the `axis()` `bins`, how many elements along `axis` equal it, or the sum of their
/// `weights`.
template <class = void>
Tile histogram(const Operand& x, const Axis& axis, const Axis& bins, const Operand& weights = 1) {
  return detail::count_into(x, axis, bins, weights);
}

/// A uint32 that depends only on `seed` and on one to four integer coordinates.
template <class = void>
Tile random_bits(const Operand& seed, const Operand& i, detail::Further j = {}, detail::Further k = {},
                 detail::Further l = {}) {
  return detail::draw(detail::Distribution::bits, seed, {i, j, k, l});
}
/// An fp32 in [0, 1).
template <class = void>
Tile random_uniform(const Operand& seed, const Operand& i, detail::Further j = {}, detail::Further k = {},
                    detail::Further l = {}) {
  return detail::draw(detail::Distribution::uniform, seed, {i, j, k, l});
}
/// An fp32 of mean 0 and variance 1.
template <class = void>
Tile random_normal(const Operand& seed, const Operand& i, detail::Further j = {}, detail::Further k = {},
                   detail::Further l = {}) {
  return detail::draw(detail::Distribution::normal, seed, {i, j, k, l});
}

/// The upper half of the whole product of two integers.
template <class = void>
Tile multiply_high(const Operand& a, const Operand& b) {
  return detail::high_half(a, b);
}

/// `x` with the axis `to`, a twin of `from`, in its place.
template <class = void>
Tile rename(const Operand& x, const Axis& from, const Axis& to) {
  return detail::renamed(x, from, to);
}

/// The elements of `a` along `of_a`, then those of `b` along `of_b`, along the `axis()` `to`.
template <class = void>
Tile join(const Operand& a, const Axis& of_a, const Operand& b, const Axis& of_b, const Axis& to) {
  return detail::joined(a, of_a, b, of_b, to);
}

}  // namespace kiln::by_argument
// NOLINTEND(modernize-avoid-c-arrays)
