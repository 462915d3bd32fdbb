// The simulator's descriptors and layouts, against tables that CuTe printed.
#include <map>

#include "runtime/files.h"
#include "runtime/sim/matrix_descriptor.h"
#include "runtime/sim/tensor_map.h"
#include "runtime/text.h"
#include "tests/catch.h"
#include "tests/sim/harness.h"

namespace kiln::sim {
namespace {

struct Record {
  std::map<std::string, std::string> cells;

  [[nodiscard]] const std::string& text(const std::string& column) const { return cells.at(column); }
  [[nodiscard]] u64 bits(const std::string& column) const { return std::stoull(text(column), nullptr, 0); }
  u32 operator[](const std::string& column) const { return static_cast<u32>(bits(column)); }
  [[nodiscard]] u32 item(const std::string& column, u32 index) const {
    return std::stoul(std::string(words(text(column)).at(index)));
  }
  [[nodiscard]] Major major(const std::string& column) const {
    return text(column) == "K" ? Major::k : Major::mn;
  }
};

std::vector<Record> table(const std::string& name) {
  const std::string text = read_file(KILN_TEST_DATA "/" + name + ".csv");
  const std::vector<std::string_view> lines = split(trimmed(text), "\n");
  const std::vector<std::string_view> columns = split(lines[0], ",");
  std::vector<Record> records(lines.size() - 1);
  for (std::size_t row = 0; row < records.size(); ++row) {
    const std::vector<std::string_view> cells = split(lines[row + 1], ",");
    for (std::size_t i = 0; i < columns.size(); ++i)
      records[row].cells[std::string(columns[i])] = cells.at(i);
  }
  REQUIRE(records.size() >= 50);
  return records;
}

std::multimap<u32, Record> offsets_by_arrangement() {
  std::multimap<u32, Record> offsets;
  for (const char* name : {"smem_offsets_k_major", "smem_offsets_mn_major"}) {
    for (const Record& record : table(name)) offsets.emplace(record["arrangement"], record);
  }
  return offsets;
}

TEST_CASE("matrix descriptors find every tabulated element") {
  const bool tcgen05 = GENERATE(false, true);
  const auto offsets = offsets_by_arrangement();
  int compared = 0;
  for (const Record& row : table(tcgen05 ? "smem_desc_tcgen05" : "smem_desc_wgmma")) {
    const auto parse = tcgen05 ? MatrixDescriptor::from_tcgen05 : MatrixDescriptor::from_wgmma;
    const MatrixDescriptor first = parse(row.bits("desc_at_address_0"));
    CAPTURE(tcgen05, row["arrangement"]);
    REQUIRE(first.error.empty());
    REQUIRE(std::tie(first.leading_bytes, first.stride_bytes, first.swizzle_bytes) ==
            std::tuple(row["lbo_bytes"], row["sbo_bytes"], row["swizzle_bytes"]));
    for (auto [entry, end] = offsets.equal_range(row["arrangement"]); entry != end; ++entry, ++compared) {
      const u32 mn = entry->second["mn"];
      const u32 k = entry->second["k"];
      const u32 start = row.item("k_slice_start_bytes", k / row["instr_k"]) +
                        row.item("mn_slice_start_bytes", mn / row["instr_mn"]);
      const MatrixDescriptor slice = parse(row.bits("desc_at_address_0") + start / 16);
      CAPTURE(mn, k);
      REQUIRE(slice.address_of(row.major("major"), row["elem_bits"] / 8, mn % row["instr_mn"],
                               k % row["instr_k"]) == entry->second["byte_offset"]);
    }
  }
  CHECK(compared > 2000);
}

TEST_CASE("a TMA box lands where the tables put a swizzled tile") {
  const auto offsets = offsets_by_arrangement();
  int compared = 0;
  for (const Record& row : table("smem_desc_tcgen05")) {
    const u32 width = row["swizzle_bytes"];
    if (row.text("major") != "K" || width == 0 || row["atom_stride_mn_bytes"] != 8 * width) continue;
    const TensorMapFields map{.dtype = uint8,
                              .rank = 2,
                              .sizes = {width, 256},
                              .stride_bytes = {0, 1024},
                              .box = {width, 256},
                              .swizzle_bytes = static_cast<int>(width)};
    std::map<u64, u32> landed;
    for_each_piece({map}, 0, [&](const BoxPiece& piece) { landed[piece.global] = piece.shared; });
    for (auto [entry, end] = offsets.equal_range(row["arrangement"]); entry != end; ++entry) {
      const u32 byte = entry->second["k"] * row["elem_bits"] / 8;
      if (byte >= width) continue;
      REQUIRE(landed.at(entry->second["mn"] * 1024 + byte / 16 * 16) + byte % 16 ==
              entry->second["byte_offset"]);
      ++compared;
    }
  }
  CHECK(compared > 300);
}

TEST_CASE("every tabulated instruction descriptor is accepted and read as its row says") {
  const std::map<std::string, MmaKind> kinds = {
      {"f16", MmaKind::f16}, {"tf32", MmaKind::tf32}, {"f8f6f4", MmaKind::f8f6f4}, {"i8", MmaKind::i8}};
  const auto is = [](Type type, const std::string& name) {
    const Type named = type_named(name).has_value() ? *type_named(name) : *type_named(name + "x2");
    return type.kind == named.kind && type.format == named.format;
  };
  for (const Record& row : table("tcgen05_instr_desc")) {
    const auto mma =
        InstructionDescriptor::from_bits(row["idesc"], kinds.at(row.text("kind")), row["M"] == 256 ? 2 : 1);
    CAPTURE(row.text("idesc"), mma.error);
    CHECK(mma.error.empty());
    CHECK((mma.m == row["M"] && mma.n == row["N"]));
    CHECK((is(mma.a, row.text("a_type")) && is(mma.b, row.text("b_type")) && is(mma.d, row.text("d_type"))));
    CHECK((mma.a_major == row.major("a_major") && mma.b_major == row.major("b_major")));
    CHECK(std::tuple<u32, u32, u32>(mma.negate_a, mma.negate_b, mma.saturate) ==
          std::tuple(row["negate_a"], row["negate_b"], row["saturate"]));
  }
}

TEST_CASE("a block-scaled instruction descriptor decodes to what CuTe encoded") {
  const std::map<std::string, MmaKind> kinds{
      {"mxf8f6f4", MmaKind::mxf8f6f4}, {"mxf4", MmaKind::mxf4}, {"mxf4nvf4", MmaKind::mxf4nvf4}};
  const std::map<std::string, FloatFormat> types{
      {"e4m3", formats::e4m3}, {"e5m2", formats::e5m2}, {"e2m1", formats::e2m1}};
  for (const Record& row : table("tcgen05_instr_desc_block_scaled")) {
    const auto mma =
        InstructionDescriptor::from_bits(row["idesc"], kinds.at(row.text("kind")), row["M"] == 256 ? 2 : 1);
    CAPTURE(row.text("idesc"), mma.error);
    CHECK(mma.error.empty());
    CHECK(std::tuple(mma.m, mma.n, mma.a_scale_byte, mma.b_scale_byte) ==
          std::tuple(row["M"], row["N"], row["a_sf_id"], row["b_sf_id"]));
    CHECK((mma.a.format == types.at(row.text("a_type")) && mma.b.format == types.at(row.text("b_type"))));
    CHECK(mma.exponent_scales == (row.text("scale_type") == "ue8m0"));
  }
  const auto error = [](u32 bits, MmaKind kind) {
    return InstructionDescriptor::from_bits(bits, kind, 1).error;
  };
  CHECK(test::contains(error(0x08200000, MmaKind::mxf8f6f4), "ue4m3"));
  CHECK(test::contains(error(0x04A00000, MmaKind::mxf8f6f4), "M is 64"));
  CHECK(test::contains(error(0x08A00000, MmaKind::mxf4), "type of A"));
}

TEST_CASE("each invalid field of a descriptor is named") {
  constexpr u32 good = 0x08200490;  // bf16, 128 x 128
  const auto error = [](u32 bits, MmaKind kind = MmaKind::f16, u32 group = 1) {
    return InstructionDescriptor::from_bits(bits, kind, group).error;
  };
  CHECK(error(good).empty());
  CHECK(test::contains(error(0xFFFFFFFF), "bit 0"));
  CHECK(test::contains(error(good | 1 << 23), "bit 23"));
  CHECK(test::contains(error(good | 8), "saturates"));
  CHECK(test::contains(error(good ^ 0x10), "accumulator's type"));
  CHECK(test::contains(error(good ^ 0x80), "mixes"));
  CHECK(test::contains(error(good, MmaKind::tf32), "type of A"));
  CHECK(test::contains(error(good ^ 0x18000000), "M is 256"));
  CHECK(test::contains(error(good | 1 << 17, MmaKind::f16, 2), "N is 136"));
  CHECK(test::contains(error(good | 1 << 17 | 1 << 16, MmaKind::f8f6f4), "multiple of 16"));
  CHECK(test::contains(MatrixDescriptor::from_tcgen05(u64{3} << 61 | u64{1} << 46).error, "mode 3"));
  CHECK(test::contains(MatrixDescriptor::from_tcgen05(u64{1} << 52 | u64{1} << 46).error, "bit 52"));
  CHECK(test::contains(MatrixDescriptor::from_wgmma(1 << 14).error, "bit 14"));
}

TEST_CASE("accumulators lie in tensor memory as tabulated") {
  for (const Record& row : table("tmem_accumulator")) {
    REQUIRE(accumulator_cell(row["cta_group"], row["M"], row["N"], row["m"], row["n"]) ==
            TensorCell{row["cta"], row["lane"], row["column"]});
  }
}

TEST_CASE("tcgen05.ld reads the tabulated cells") {
  for (const Record& row : table("tcgen05_ld")) {
    const MoveShape shape = row.text("shape") == "32x32b" ? MoveShape::s32x32b : MoveShape::s16x256b;
    REQUIRE(moved_cell(shape, row["thread"], row["reg"]) == TensorCell{0, row["lane"], row["column"]});
  }
}

}  // namespace
}  // namespace kiln::sim
