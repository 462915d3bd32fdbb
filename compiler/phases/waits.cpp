#include "compiler/phases/waits.h"

#include <set>

#include "compiler/analysis/access.h"

namespace kiln::compiler {
namespace {

/// Larger factors and offsets are not followed, so nothing overflows.
constexpr std::int64_t largest = std::int64_t{1} << 30;

/// Where `start` lies, if it is a tile's first coordinate times a positive number, plus a number.
std::optional<Reach> reach_of(Value start, tile::TilesOp domain) {
  std::int64_t factor = 1;
  std::int64_t offset = 0;
  while (factor > 0 && factor < largest && std::abs(offset) < largest) {
    if (auto place = dyn_cast<BlockArgument>(start); place && place.getOwner() == domain.getBody()) {
      const auto axis = llvm::cast<StringAttr>(domain.getAxes()[place.getArgNumber()]);
      const std::int64_t pitch = factor * size_of_axis(kernel_of(domain), axis);
      if (pitch >= largest) break;
      return Reach{static_cast<int>(place.getArgNumber()), pitch, offset, offset};
    }
    Operation* op = start.getDefiningOp();
    if (!llvm::isa_and_present<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op)) break;
    // Folding has put the constant of a sum or a product on the right.
    const std::optional<std::int64_t> number = constant_of(op->getOperand(1));
    if (!number) break;
    if (isa<arith::MulIOp>(op)) {
      factor *= *number;
    } else {
      offset += factor * (isa<arith::AddIOp>(op) ? *number : -*number);
    }
    start = op->getOperand(0);
  }
  return std::nullopt;
}

std::optional<Reach> reach_of(Operation* op, const TensorAccess& access, int dimension,
                              tile::TilesOp domain) {
  const tile::ViewType view = access.type();
  // Unaligned rows may be read in whole vectors, which reach into the rows around them.
  if (view.getAlignment() < tma_alignment && view.getRank() > 1) return std::nullopt;
  // The last part of a flattened dimension is indexed past its own size.
  if (dimension > 0 && constant_of(access.limits[dimension - 1])) return std::nullopt;
  const Value index = access.indices[dimension];
  std::optional<Reach> reach = start_of(index) ? reach_of(start_of(index), domain) : std::nullopt;
  if (!reach || !range_axis(index)) return reach;
  reach->last += size_of_axis(kernel_of(domain), range_axis(index)) - 1;
  // So may a ring's rows that start inside a vector.
  auto load = dyn_cast<tile::LoadOp>(op);
  if (load && load.getPath() != tile::Path::direct && dimension == view.getDense() &&
      access.row_alignment() < tma_alignment) {
    reach->first -= tma_alignment;
    reach->last += tma_alignment;
  }
  return reach;
}

/// The links that hold for two accesses to one tensor.
std::vector<Link> links_between(const Touch& theirs, const Touch& ours) {
  std::vector<Link> links;
  for (const auto& [earlier, later] : llvm::zip(theirs.dimensions, ours.dimensions)) {
    if (!earlier || !later || std::ranges::count(links, earlier->axis, &Link::theirs) > 0) continue;
    links.push_back({earlier->axis, later->axis, earlier->pitch, later->pitch, later->first - earlier->last,
                     later->last - earlier->first});
  }
  return links;
}

/// Keeps the links that `others` have too, made wide enough for both.
void narrow_to(std::vector<Link>& links, ArrayRef<Link> others) {
  std::vector<Link> kept;
  for (Link link : links) {
    const auto* same = llvm::find_if(others, [&](const Link& other) {
      return other.theirs == link.theirs && other.ours == link.ours &&
             other.their_pitch == link.their_pitch && other.our_pitch == link.our_pitch;
    });
    if (same == others.end()) continue;
    link.low = std::min(link.low, same->low);
    link.high = std::max(link.high, same->high);
    kept.push_back(link);
  }
  links = std::move(kept);
}

/// Nothing if the two phases may run in any order.
std::optional<std::vector<Link>> links_between(const Touches& earlier, const Touches& later,
                                               const Sequence& sequence) {
  std::optional<std::vector<Link>> links;
  for (const Touch& theirs : earlier) {
    for (const Touch& ours : later) {
      if (!theirs.writes && !ours.writes) continue;
      if (sequence.are_aliases(theirs.argument, ours.argument)) return std::vector<Link>();
      if (theirs.argument != ours.argument) continue;
      const std::vector<Link> own = links_between(theirs, ours);
      if (links) {
        narrow_to(*links, own);
      } else {
        links = own;
      }
    }
  }
  return links;
}

}  // namespace

Touches touches_of(tile::KernelOp kernel) {
  const tile::TilesOp domain = collect<tile::TilesOp>(kernel).front();
  // Under any other `work`, it is not known beforehand which CTA finishes a tile.
  const bool by_tile = phase_of(kernel).getWork() == tile::Work::grid;
  Touches touches;
  for (Operation* op : collect<tile::AccessOpInterface>(kernel)) {
    const TensorAccess access = TensorAccess::of(op);
    Touch& touch = touches.emplace_back(Touch{
        static_cast<int>(llvm::cast<BlockArgument>(access.view).getArgNumber()), isa<tile::StoreOp>(op)});
    for (int dimension = 0; dimension < access.type().getRank(); ++dimension)
      touch.dimensions.push_back(by_tile ? reach_of(op, access, dimension, domain) : std::nullopt);
  }
  return touches;
}

std::vector<std::vector<Wait>> waits_of(ArrayRef<Touches> phases, const Sequence& sequence) {
  const auto& loops = sequence.whole.loops;
  const auto share_a_loop = [&](int one, int other) {
    return llvm::any_of(loops, [&](const auto& loop) { return holds(loop, one) && holds(loop, other); });
  };
  const auto loops_hold_too = [&](int one, int other) {
    return llvm::all_of(loops, [&](const auto& loop) { return !holds(loop, one) || holds(loop, other); });
  };
  const int count = static_cast<int>(phases.size());
  std::vector<std::vector<Wait>> waits(count);
  // The phases whose tiles so far have all finished when one of this phase passes its wait.
  std::vector<std::set<int>> finished(count);
  for (int phase = 0; phase < count; ++phase) {
    // From the phase just before, back to the first, and then those of earlier trips.
    for (int distance = 1; distance <= count; ++distance) {
      const int other = (phase - distance + count) % count;
      if (finished[phase].contains(other) || (other >= phase && !share_a_loop(other, phase))) continue;
      // A count of finished tiles says which have finished only if no trip overtakes the one before.
      auto links =
          other == phase ? std::vector<Link>() : links_between(phases[other], phases[phase], sequence);
      if (!links) continue;
      if (share_a_loop(phase, phase) || share_a_loop(other, other)) links->clear();
      waits[phase].push_back({other, *links});
      if (!links->empty()) continue;
      finished[phase].insert(other);
      // What `other` has waited for counts if it surely ran, and none of that has run again since.
      if (other >= phase || !loops_hold_too(other, phase)) continue;
      for (const int implied : finished[other])
        if (implied < other || (implied >= phase && loops_hold_too(phase, other)))
          finished[phase].insert(implied);
    }
  }
  return waits;
}

}  // namespace kiln::compiler
