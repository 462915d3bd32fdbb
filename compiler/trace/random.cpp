// Random numbers. Each is a function of the seed and of its coordinates, so no schedule can change it.
#include <fmt/format.h>

#include <numbers>

#include "compiler/trace/tracer.h"

namespace kiln {
namespace {

using compiler::Tracer;

/// The counter's first word is the last coordinate, since a thread's elements are neighbours along it.
Tile bits_at(Tracer& tracer, const Tile& seed, const std::vector<Tile>& coordinates) {
  const Tile wide = cast(seed, int64);
  llvm::SmallVector<compiler::Traced> words{tracer.read(cast(wide, uint32)),
                                            tracer.read(cast(wide >> 32, uint32))};
  llvm::SetVector<int> axes(words[0].axes.begin(), words[0].axes.end());
  for (const Tile& coordinate : coordinates) axes.insert_range(tracer.read(coordinate).axes);
  for (const Tile& coordinate : llvm::reverse(coordinates))
    words.push_back(tracer.read(cast(coordinate, uint32)));
  words.resize(6, tracer.read(cast(0, uint32)));
  return tracer.make(
      {tracer.map(compiler::MathFunction::random, words, uint32).value, {axes.begin(), axes.end()}});
}

Tile fraction_of(const Tile& bits) { return (bits >> 8) * 0x1p-24; }

}  // namespace

Tile detail::draw(Distribution distribution, const Operand& seed,
                  std::initializer_list<std::optional<Operand>> coordinates) {
  const Tracer::Line line(seed.here());
  Tracer& tracer = line.tracer;
  const Tile key = tracer.make(tracer.read(seed));
  if (is_float(key.dtype()))
    tracer.refuse("a random number's seed must be an integer, but " +
                  tracer.describe(tracer.read(key), "it"));
  std::vector<Tile> place;
  for (const std::optional<Operand>& coordinate : coordinates) {
    if (!coordinate) continue;
    place.push_back(tracer.make(tracer.read(*coordinate)));
    if (!is_float(place.back().dtype()) && place.back().dtype() != int64) continue;
    tracer.refuse("a random number's coordinates must be integers of up to 32 bits, but " +
                  tracer.describe(tracer.read(place.back()), "one"));
  }
  if (distribution == Distribution::bits) return bits_at(tracer, key, place);
  if (distribution == Distribution::uniform) return fraction_of(bits_at(tracer, key, place));
  // Box and Muller's transform, of two neighbouring words.
  place.back() = cast(place.back(), uint32) * 2;
  const Tile radius = sqrt(-2 * log((cast(bits_at(tracer, key, place), fp32) + 0.5) * 0x1p-32));
  place.back() += 1;
  return radius * fast_cos((fraction_of(bits_at(tracer, key, place)) - 0.5) * (2 * std::numbers::pi));
}

}  // namespace kiln
