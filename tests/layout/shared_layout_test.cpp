#include "compiler/layout/shared_layout.h"

#include <iterator>
#include <optional>
#include <set>

#include "tests/catch.h"
#include "tests/layout/table.h"

namespace kiln::compiler {
namespace {

using testing::read_table;
using testing::TableRow;

bool is_k_major(const TableRow& row) { return row.text("major") == "K"; }

/// The layout of a tabulated arrangement, unless its atoms go along the rows first, which Kiln's never do.
std::optional<SharedLayout> arrangement_of(const TableRow& row) {
  const std::string down = is_k_major(row) ? "mn" : "k";
  const std::string across = is_k_major(row) ? "k" : "mn";
  const SharedLayout layout{row["tile_" + down], row["tile_" + across], row["elem_bits"] / 8,
                            std::max(row["swizzle_bytes"], 16)};
  if (layout.rows > 8 && row["atom_stride_" + down + "_bytes"] != 8 * layout.swizzle_bytes)
    return std::nullopt;
  return layout;
}

int plain_offset(const SharedLayout& layout, bool k_major, int mn, int k) {
  return k_major ? layout.plain_offset(mn, k) : layout.plain_offset(k, mn);
}

std::vector<int> numbers_in(const std::string& text) {
  std::istringstream words(text);
  return {std::istream_iterator<int>(words), {}};
}

void require_descriptors(const std::string& table,
                         std::uint64_t (*descriptor)(const SharedLayout&, bool, int)) {
  int checked = 0;
  for (const TableRow& row : read_table(table)) {
    const auto layout = arrangement_of(row);
    if (!layout) continue;
    INFO("arrangement " << row["arrangement"]);
    CHECK(descriptor(*layout, is_k_major(row), row["instr_mn"]) == row.bits("desc_at_address_0"));
    std::vector<int> k_starts;
    std::vector<int> mn_starts;
    for (int k = 0; k < row["tile_k"]; k += row["instr_k"]) {
      k_starts.push_back(plain_offset(*layout, is_k_major(row), 0, k));
    }
    for (int mn = 0; mn < row["tile_mn"]; mn += row["instr_mn"]) {
      mn_starts.push_back(plain_offset(*layout, is_k_major(row), mn, 0));
    }
    CHECK(k_starts == numbers_in(row.text("k_slice_start_bytes")));
    CHECK(mn_starts == numbers_in(row.text("mn_slice_start_bytes")));
    ++checked;
  }
  CHECK(checked > 80);
}

TEST_CASE("wgmma descriptors and slice starts are CuTe's") {
  require_descriptors("smem_desc_wgmma.csv", wgmma_descriptor);
}

TEST_CASE("tcgen05 descriptors and slice starts are CuTe's") {
  require_descriptors("smem_desc_tcgen05.csv", tcgen05_descriptor);
}

TEST_CASE("swizzled offsets are CuTe's") {
  std::map<int, TableRow> arrangements;
  for (const TableRow& row : read_table("smem_desc_tcgen05.csv")) arrangements[row["arrangement"]] = row;
  for (const bool k_major : {true, false}) {
    int checked = 0;
    for (const TableRow& row :
         read_table(k_major ? "smem_offsets_k_major.csv" : "smem_offsets_mn_major.csv")) {
      const auto layout = arrangement_of(arrangements.at(row["arrangement"]));
      if (!layout) continue;
      INFO("arrangement " << row["arrangement"] << " at " << row["mn"] << ", " << row["k"]);
      REQUIRE(layout->offset(row[k_major ? "mn" : "k"], row[k_major ? "k" : "mn"]) == row["byte_offset"]);
      ++checked;
    }
    CHECK(checked > 1000);
  }
}

TEST_CASE("instruction descriptors are CuTe's") {
  const std::map<std::string, DType> types{{"f16", fp16},  {"bf16", bf16}, {"tf32", tf32},
                                           {"e4m3", e4m3}, {"e5m2", e5m2}, {"s8", int8}};
  int checked = 0;
  for (const TableRow& row : read_table("tcgen05_instr_desc.csv")) {
    if (!types.contains(row.text("a_type")) || !types.contains(row.text("b_type")) ||
        row.text("d_type") == "f16" || row["negate_a"] + row["negate_b"] + row["saturate"] != 0) {
      continue;
    }
    CHECK(instruction_descriptor({types.at(row.text("a_type")), types.at(row.text("b_type")), row["M"],
                                  row["N"], row.text("a_major") == "K", row.text("b_major") == "K"}) ==
          row.bits("idesc"));
    ++checked;
  }
  CHECK(checked > 300);
}

TEST_CASE("block-scaled instruction descriptors equal CuTe's") {
  const std::map<std::string, DType> types{
      {"e4m3", e4m3}, {"e5m2", e5m2}, {"e2m1", uint8}, {"ue8m0", uint8}, {"ue4m3", e4m3}};
  int checked = 0;
  for (const TableRow& row : read_table("tcgen05_instr_desc_block_scaled.csv")) {
    const DType a = types.at(row.text("a_type"));
    const DType b = types.at(row.text("b_type"));
    if ((a == uint8) != (b == uint8)) continue;
    const std::uint32_t first =
        instruction_descriptor({a, b, row["M"], row["N"]}, types.at(row.text("scale_type")));
    // The table moves each operand's scales alone.
    CHECK(first + (row["a_sf_id"] * (next_scale_byte & ~0xffff)) +
              (row["b_sf_id"] * (next_scale_byte & 0xffff)) ==
          row.bits("idesc"));
    ++checked;
  }
  CHECK(checked > 30);
}

TEST_CASE("a shared matrix fills its bytes, and eight rows of it meet every bank") {
  for (const int bytes : {1, 2, 4}) {
    for (const int columns : {16, 32, 48, 64, 80, 128, 176, 192}) {
      const SharedLayout layout = SharedLayout::of(24, columns, bytes);
      INFO(columns << " columns of " << bytes << " bytes");
      std::set<int> offsets;
      std::set<int> banks;
      for (int row = 0; row < layout.rows; ++row) {
        for (int column = 0; column < columns; ++column) offsets.insert(layout.offset(row, column));
        if (row < 8) banks.insert(layout.offset(row, 0) % 128);
      }
      CHECK(std::ssize(offsets) == layout.rows * columns);
      CHECK(*offsets.rbegin() == layout.bytes() - bytes);
      CHECK(banks.size() == 8);
    }
  }
}

}  // namespace
}  // namespace kiln::compiler
