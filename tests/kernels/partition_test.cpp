#include "compiler/plan/partition.h"

#include <fmt/format.h>

#include <random>
#include <vector>

#include "tests/catch.h"

namespace kiln::compiler {
namespace {

using Count = std::int64_t;

/// The first rule that a partition breaks, if any.
std::string_view fault_of(Count tiles, Count blocks, Count workers, int splits, int cost) {
  const Partition<Count> partition(tiles, blocks, workers, splits, {cost});
  std::vector<Piece<Count>> pieces;
  for (Count worker = 0; worker < workers; ++worker) {
    for (Count step = 0, end = partition.pieces_of(worker); step < end; ++step) {
      pieces.push_back(partition.piece(worker, step));
    }
  }
  std::ranges::sort(pieces, {}, [](const Piece<Count>& piece) { return std::pair(piece.tile, piece.index); });
  auto next = pieces.begin();
  for (Count tile = 0; tile < tiles; ++tile) {
    if (next == pieces.end()) return "a tile has no piece";
    const Count count = next->count;
    if (count > partition.most_pieces()) return "a tile has more pieces than the workspace has slots";
    if (count > 1 && tile < partition.first_cut_tile()) return "a tile of a full wave is cut";
    Count done = 0;
    for (Count index = 0; index < count; ++index, ++next) {
      if (next == pieces.end() || next->tile != tile || next->index != index || next->count != count) {
        return "a tile's pieces are not numbered from 0 to their count";
      }
      if (next->begin != done) return "a block is left out or done twice";
      if (next->end <= next->begin && (blocks > 0 || count > 1)) return "a piece is empty";
      done = next->end;
    }
    if (done != blocks) return "a tile's last blocks are left out";
  }
  return next == pieces.end() ? "" : "a piece belongs to no tile";
}

TEST_CASE("each block of each tile is done exactly once, and no piece is empty") {
  int combinations = 0;
  const auto check = [&](Count tiles, Count blocks, Count workers, int splits, int cost) {
    ++combinations;
    const std::string_view fault = fault_of(tiles, blocks, workers, splits, cost);
    if (fault.empty()) return;
    FAIL(fmt::format("{} tiles, {} blocks, {} workers, {} splits, cost {}: {}", tiles, blocks, workers,
                     splits, cost, fault));
  };
  for (Count workers = 1; workers <= 24; ++workers) {
    for (Count tiles = 0; tiles <= 2 * workers; ++tiles) {
      for (Count blocks = 0; blocks < 60; ++blocks) {
        for (const int cost : {1, 4}) check(tiles, blocks, workers, 0, cost);
        check(tiles, blocks, workers, static_cast<int>(1 + ((tiles + blocks) % 9)), 1);
      }
    }
  }
  std::mt19937 bits(1);
  const auto up_to = [&](unsigned most) { return static_cast<int>(1 + (bits() % most)); };
  for (int i = 0; i < 20000; ++i) {
    const std::array draw{up_to(400), up_to(i % 2 == 0 ? 100 : 5000), up_to(300), up_to(12), up_to(8)};
    check(draw[0], draw[1], draw[2], i % 4 == 0 ? draw[3] : 0, draw[4]);
  }
  CHECK(combinations >= 100000);
}

TEST_CASE("Stream-K gives no worker much more than its even share") {
  constexpr Count tiles = 20;
  constexpr Count blocks = 2048;
  for (const Count workers : {6, 66, 132}) {
    const Partition<Count> partition(tiles, blocks, workers, 0, {4});
    for (Count worker = 0; worker < workers; ++worker) {
      Count load = 0;
      for (Count step = 0; step < partition.pieces_of(worker); ++step) {
        load += partition.piece(worker, step).end - partition.piece(worker, step).begin;
      }
      // A first piece is longer by the time in which the others save their sums.
      CHECK(load <= (tiles * blocks / workers * 101 / 100) + 8);
    }
  }
}

TEST_CASE("Stream-K is the even split where few workers are left over for many tiles") {
  const Partition<Count> streamk(32, 512, 66, 0, {3});
  const Partition<Count> even(32, 512, 66, 2, {3});
  for (Count worker = 0; worker < 64; ++worker) {
    CHECK(streamk.piece(worker, 0).begin == even.piece(worker, 0).begin);
    CHECK(streamk.piece(worker, 0).end == even.piece(worker, 0).end);
  }
  CHECK(streamk.pieces_of(64) == 0);
}

}  // namespace
}  // namespace kiln::compiler
