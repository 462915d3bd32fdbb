#include <algorithm>
#include <random>
#include <set>

#include "compiler/layout/fragments.h"
#include "compiler/layout/store_box.h"
#include "tests/catch.h"
#include "tests/layout/table.h"

namespace kiln::compiler {
namespace {

int coordinate(const AxisLayout& axis, int thread, int index) {
  return axis.thread_part(thread) + axis.register_part(index);
}

/// The row-major positions of the elements that `thread` holds, in the order of its registers.
std::vector<int> elements_of(const Layout& layout, int thread) {
  std::vector<int> positions{0};
  for (const AxisLayout& axis : layout.axes()) {
    std::vector<int> longer;
    for (const int position : positions) {
      for (int index = 0; index < axis.registers(); ++index) {
        longer.push_back((position * axis.size()) + coordinate(axis, thread, index));
      }
    }
    positions = std::move(longer);
  }
  return positions;
}

/// The first copies hold each element exactly once, and any other thread holds what its first copy does.
void require_bijection_up_to_copies(const Layout& layout, int threads, int elements) {
  INFO(layout.str() << " on " << threads << " threads");
  std::vector<int> holders(elements);
  int owners = 0;
  bool copies_agree = true;
  for (int thread = 0; thread < threads; ++thread) {
    const int first = layout.first_copy(thread);
    if (first != thread) {
      copies_agree =
          copies_agree && first < thread && elements_of(layout, thread) == elements_of(layout, first);
      continue;
    }
    ++owners;
    for (const int position : elements_of(layout, thread)) ++holders.at(position);
  }
  REQUIRE(copies_agree);
  REQUIRE(std::ranges::count(holders, 1) == elements);
  REQUIRE(owners == layout.owners());
  REQUIRE(owners * layout.registers() == elements);
  REQUIRE(Layout::parse(layout.str()) == layout);
}

struct Accumulator {
  MmaTile tile;
  Layout layout;
};

std::vector<Accumulator> accumulators() {
  std::vector<Accumulator> all;
  for (const MmaKind kind : {MmaKind::fma, MmaKind::sync, MmaKind::wgmma, MmaKind::tcgen05}) {
    for (const int m : {16, 64, 128, 192, 256}) {
      for (const int n : {8, 64, 80, 176, 256}) {
        for (const int warps : {1, 4, 8, 12}) {
          const MmaTile tile{kind, m, n, warps};
          if (const auto grid = arrange_warps(tile)) {
            all.push_back({tile, accumulator_layout(kind, {"m", m}, {"n", n}, *grid)});
          }
        }
      }
    }
  }
  return all;
}

TEST_CASE("a blocked layout gives each element one owner") {
  std::mt19937 random(1);
  const auto any_of = [&](const std::vector<int>& values) { return values[random() % values.size()]; };
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<AxisSize> shape;
    int elements = 1;
    for (const char* axis : {"g", "m", "n"}) {
      const int size = any_of({1, 2, 3, 4, 8, 16, 24, 48, 64, 80, 112, 128, 192});
      if (elements * size > 8192 || (!shape.empty() && random() % 4 == 0)) continue;
      shape.push_back({axis, size});
      elements *= size;
    }
    const int threads = any_of({32, 64, 96, 128, 256, 384});
    require_bijection_up_to_copies(blocked_layout(shape, threads, any_of({1, 2, 4, 8, 16})), threads,
                                   elements);
  }
}

TEST_CASE("neighbouring lanes of a blocked layout hold neighbouring vectors") {
  const Layout layout = blocked_layout({{"m", 16}, {"n", 256}}, 128, 8);
  REQUIRE(layout.at("n").vector() == 8);
  for (int lane = 0; lane < warp_size; ++lane) CHECK(elements_of(layout, lane)[0] == 8 * lane);
}

TEST_CASE("an accumulator, and a row reduced from it, give each element one owner") {
  const auto all = accumulators();
  REQUIRE(all.size() > 100);
  for (const auto& [tile, layout] : all) {
    const int threads = tile.warps * warp_size;
    REQUIRE(layout.owners() == threads);
    require_bijection_up_to_copies(layout, threads, tile.m * tile.n);
    require_bijection_up_to_copies(layout.restricted_to({"m"}), threads, tile.m);
  }
}

TEST_CASE("mma.sync and wgmma fragments lie where the PTX ISA puts them") {
  const Layout warp = accumulator_layout(MmaKind::sync, {"m", 16}, {"n", 8}, {1, 1});
  const Layout group = accumulator_layout(MmaKind::wgmma, {"m", 64}, {"n", 8}, {4, 1});
  for (int thread = 0; thread < 128; ++thread) {
    const int first = (((16 * (thread / 32)) + (thread % 32 / 4)) * 8) + (2 * (thread % 4));
    const std::vector<int> expected{first, first + 1, first + 64, first + 65};
    CHECK(elements_of(group, thread) == expected);
    if (thread < warp_size) CHECK(elements_of(warp, thread) == expected);
  }
  for (const int bytes : {1, 2, 4}) {
    const Layout left = left_operand_layout(warp.at("m"), {"k", 32 / bytes}, bytes);
    require_bijection_up_to_copies(left, warp_size, 16 * 32 / bytes);
    for (int lane = 0; lane < warp_size; ++lane) {
      CHECK(coordinate(left.at("k"), lane, 0) * bytes == 4 * (lane % 4));
      CHECK(coordinate(left.at("k"), lane, 4 / bytes) * bytes == 16 + (4 * (lane % 4)));
    }
  }
}

TEST_CASE("a thread's tcgen05.ld reads the accumulator elements that its layout names") {
  // For each register of each lane: the lane and the column of tensor memory.
  std::map<std::pair<int, int>, std::pair<int, int>> loaded;
  for (const auto& row : testing::read_table("tcgen05_ld.csv")) {
    if (row.text("shape") == "32x32b") loaded[{row["thread"], row["reg"]}] = {row["lane"], row["column"]};
  }
  constexpr int chunk = 16;
  int checked = 0;
  for (const auto& row : testing::read_table("tmem_accumulator.csv")) {
    if (row["M"] != 128 * row["cta_group"]) continue;
    const Layout layout = accumulator_layout(MmaKind::tcgen05, {"m", 128}, {"n", row["N"]}, {4, 1});
    const int thread = row["lane"];
    const int index = row["column"];
    REQUIRE(loaded.at({thread % warp_size, index % chunk}) == std::pair(thread % warp_size, index % chunk));
    REQUIRE((128 * row["cta"]) + coordinate(layout.at("m"), thread, 0) == row["m"]);
    REQUIRE(coordinate(layout.at("n"), thread, index) == row["n"]);
    ++checked;
  }
  CHECK(checked > 500);
}

TEST_CASE("one warp holds the whole of a store box and nothing else in those registers") {
  int checked = 0;
  for (const auto& [tile, layout] : accumulators()) {
    for (const int bytes : {1, 2, 4}) {
      const auto box = store_box(layout.at("m"), layout.at("n"), bytes);
      if (!box) continue;
      INFO(layout.str());
      std::set<std::pair<int, int>> held;
      for (int lane = 0; lane < warp_size; ++lane) {
        for (int i = 0; i < box->row_registers * box->column_registers; ++i) {
          held.emplace(coordinate(layout.at("m"), lane, i / box->column_registers),
                       coordinate(layout.at("n"), lane, i % box->column_registers));
        }
      }
      REQUIRE(std::ssize(held) == box->staging.rows * box->staging.columns);
      REQUIRE(*held.rbegin() == std::pair(box->staging.rows - 1, box->staging.columns - 1));
      ++checked;
    }
  }
  CHECK(checked > 100);
}

TEST_CASE("layouts that map alike compare equal") {
  CHECK(Layout::parse("m:r2.r4.t2/1.t4/2") == Layout::parse("m:r8.t8/1"));
  CHECK(Layout::parse("m:t128/1")->str() == "m:t32/1.t4/32");
  CHECK(Layout::parse("m:t4/8 n:t8/1")->same_as(*Layout::parse("n:t8/1 m:t4/8")));
  CHECK_FALSE(Layout::parse("m:t4/8 n:t8/1")->same_as(*Layout::parse("m:t4/1 n:t8/4")));
}

TEST_CASE("text that is no layout is not read as one") {
  for (const char* text : {"m", "m:x4", "m:r", "m:r0", "m:t4", "m:t4/0", "m:r-2", "m:r4 n"}) {
    INFO(text);
    CHECK_FALSE(Layout::parse(text).has_value());
  }
}

}  // namespace
}  // namespace kiln::compiler
