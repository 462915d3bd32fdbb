// Numbers, .npy files, views and overlap: all that needs no device.
#include <cmath>
#include <cstring>
#include <random>
#include <set>

#include "kiln/launch_description.h"
#include "kiln/numbers.h"
#include "runtime/files.h"
#include "runtime/npy.h"
#include "runtime/overlap.h"
#include "runtime/rules.h"
#include "tests/fixtures.h"

namespace kiln::test {
namespace {

using namespace std::string_literals;

std::string npy_file(const std::string& header, const std::string& data, int version = 1) {
  std::string bytes = "\x93NUMPY"s + static_cast<char>(version) + '\0' + static_cast<char>(header.size());
  return bytes.append(version == 1 ? 1 : 3, '\0') + header + data;
}

std::string header_for(const std::string& type, const std::string& shape) {
  return "{'descr': '" + type + "', 'fortran_order': False, 'shape': " + shape + ", }\n";
}

double only_value(const std::string& type, const std::string& data) {
  return load_number(fp64, parse_npy(npy_file(header_for(type, "(1,)"), data)).to(fp64).data());
}

std::set<std::byte*> bytes_of(const Tensor& tensor) {
  std::set<std::byte*> bytes;
  for (std::int64_t i = 0; i < tensor.count() * size_of(tensor.dtype); ++i)
    bytes.insert(tensor.address(tensor.position(i / size_of(tensor.dtype))) + i % size_of(tensor.dtype));
  return bytes;
}

TEST_CASE("small floats keep every finite value, and round halfway cases to even") {
  for (const DType type : {e4m3, e5m2, fp16, bf16}) {
    int faults = 0;
    for (std::uint16_t code = 0;; ++code) {
      const std::uint16_t next = code + 1;
      const double low = load_number(type, &code);
      const double high = load_number(type, &next);
      if (!std::isfinite(high)) break;
      const double middle = (low + high) / 2;
      faults += !(low < high) || round_to(type, low) != low || round_to(type, -high) != -high ||
                round_to(type, middle) != (code % 2 == 0 ? low : high) ||
                round_to(type, std::nextafter(middle, high)) != high ||
                round_to(type, std::nextafter(middle, low)) != low;
    }
    CHECK(faults == 0);
  }
}

TEST_CASE("conversions at the ends of each range are the device's") {
  CHECK(round_to(e4m3, 1000) == 448);
  CHECK(round_to(e4m3, 0x1p-9) == 0x1p-9);
  CHECK(round_to(e5m2, -HUGE_VAL) == -57344);
  CHECK(round_to(fp16, 65519) == 65504);
  CHECK(round_to(fp16, 65520) == HUGE_VAL);
  CHECK(round_to(fp16, 0x1p-24) == 0x1p-24);
  CHECK(round_to(bf16, 1e300) == HUGE_VAL);
  CHECK(round_to(bf16, 3.14159) == 3.140625);
  CHECK(std::signbit(round_to(bf16, -0.0)));
  for (const DType type : {e4m3, e5m2, fp16, bf16, fp32}) CHECK(std::isnan(round_to(type, NAN)));
  CHECK(round_to(int8, -300) == -128);
  CHECK(round_to(int32, -7.9) == -7);
  CHECK(round_to(int64, NAN) == 0);
  CHECK(parse_dtype("torch.BFloat16") == bf16);
  CHECK_THAT(message_of([] { parse_dtype("fp17"); }), says("e5m2, fp16, bf16"));
}

TEST_CASE("a .npy file reads in every version, byte order and numeric type") {
  for (const int version : {1, 2, 3})
    CHECK(parse_npy(npy_file(header_for("<i2", "(1, 2)"), "abcd", version)).shape == Shape{1, 2});
  CHECK(only_value("|b1", "\x01") == 1);
  CHECK(only_value("|i1", "\xff") == -1);
  CHECK(only_value("|u1", "\xff") == 255);
  CHECK(only_value("<i2", "\x01\x02") == 513);
  CHECK(only_value(">u2", "\x81\x02") == 33026);
  CHECK(only_value(">i4", "\xff\xff\xff\xfe") == -2);
  CHECK(only_value("<u8", "\0\0\0\0\0\0\0\x80"s) == 0x1p63);
  CHECK(only_value("<f2", "\0\x3c"s) == 1);
  CHECK(only_value(">f4", "\xc0\x20\0\0"s) == -2.5);
  CHECK(only_value(">f8", "\x3f\xe0\0\0\0\0\0\0"s) == 0.5);
  CHECK(parse_npy(npy_file(header_for("<f4", "(0, 5)"), "")).to(bf16).empty());
  CHECK(parse_npy(npy_file(header_for("<f4", "()"), "abcd")).shape.empty());
  CHECK(parse_npy(npy_file(R"({"shape":(2L,1L),"fortran_order":True,"descr":"|u1"})", "ab")).fortran_order);
}

TEST_CASE("a .npy file's integers convert exactly or not at all") {
  const std::string large = "\x01\0\0\0\0\0\0\x7f"s;
  const Npy array = parse_npy(npy_file(header_for("<u8", "(1,)"), large));
  CHECK(std::memcmp(array.to(int64).data(), large.data(), 8) == 0);
  CHECK_THAT(message_of([&] { static_cast<void>(array.to(int32)); }), says("which int32 cannot hold"));
}

TEST_CASE("a damaged .npy file is refused with its cause") {
  const auto refusal = [](const std::string& bytes) { return message_of([&] { parse_npy(bytes); }); };
  const std::string good = npy_file(header_for("<f4", "(2,)"), "12345678");
  for (std::size_t length = 0; length < good.size(); ++length)
    CHECK_THROWS_AS(parse_npy(good.substr(0, length)), UserError);
  CHECK_THAT(refusal(good.substr(0, good.size() - 1)), says("needs 8 bytes of data, but it has 7"));
  CHECK_THAT(refusal("PK\3\4"), says(".npz"));
  CHECK_THAT(refusal(npy_file("{}", "", 4)), says("version 4"));
  CHECK_THAT(refusal(npy_file(header_for("|O", "(1,)"), "")), says("'|O' is not one of NumPy's numbers"));
  CHECK_THAT(refusal(npy_file(header_for("<f4", "(-1,)"), "")), says("expected a size"));
  CHECK_THAT(refusal(npy_file(header_for("<f4", "(4294967296, 4294967296)"), "")),
             says("larger than any memory"));
  CHECK_THAT(message_of([] { only_value("<c8", "12345678"); }), says("complex"));
  CHECK_THAT(message_of([] { read_npy("absent.npy"); }), says("absent.npy: No such file"));
}

TEST_CASE("bf16 is written as float32, and a link to a file stays a link") {
  const TemporaryFolder folder;
  const std::uint16_t values[] = {0x3f80, 0xc040};
  write_file(folder / "real.npy", "old");
  std::filesystem::create_symlink(folder / "real.npy", folder / "link.npy");
  write_npy(folder / "link.npy", Npy::from(bf16, {2}, false, std::as_bytes(std::span(values))));
  const std::string bytes = read_file(folder / "real.npy");
  CHECK(bytes.substr(10, 57) == "{'descr': '<f4', 'fortran_order': False, 'shape': (2,), }");
  CHECK(bytes.substr(128) == "\0\0\x80\x3f\0\0\x40\xc0"s);
}

TEST_CASE("views address the elements that they name") {
  float memory[24] = {};
  const Tensor whole = Tensor::row_major(memory, fp32, {2, 3, 4});
  const auto offset = [&](const Tensor& view, const Coordinates& at) {
    return reinterpret_cast<float*>(view.address(at)) - memory;
  };
  CHECK(offset(whole.transposed(), {1, 3, 2}) == 23);
  CHECK(offset(whole.slice(2, 1, 4, 2), {0, 1, 1}) == 7);
  CHECK(whole.slice(2, 1, 4, 2).str() == "fp32[2,3,2]");
  CHECK(offset(whole.select(1, 2), {1, 1}) == 21);
  CHECK(offset(whole.broadcast(0, 9), {8, 1, 0, 0}) == 12);
  CHECK(offset(Tensor::column_major(memory, fp32, {2, 3, 4}), {1, 1, 1}) == 9);
  CHECK_THAT(message_of([&] { static_cast<void>(whole.slice(1, 2, 4)); }), says("has no slice 2:4"));
  CHECK_THAT(message_of([&] { static_cast<void>(whole.as(bf16)); }), says("size differs"));
}

TEST_CASE("overlap is what a search of every byte finds") {
  std::mt19937 bits(1);
  static std::byte memory[4096];
  const auto draw = [&] {
    const DType type = std::array{uint8, bf16, fp32}[bits() % 3];
    Tensor tensor{
        .data = memory + bits() % 24 * size_of(type), .dtype = type, .rank = static_cast<int>(bits() % 4)};
    for (int i = 0; i < tensor.rank; ++i) {
      tensor.sizes[i] = static_cast<int>(bits() % 5);
      tensor.strides[i] = static_cast<int>(bits() % 14);
    }
    return tensor;
  };
  int faults = 0;
  int overlapping = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    const Tensor a = draw();
    const Tensor b = draw();
    std::set<std::byte*> both = bytes_of(a);
    const std::size_t in_a = both.size();
    both.merge(bytes_of(b));
    overlapping += overlap(a, b);
    faults += overlap(a, b) != (both.size() < in_a + bytes_of(b).size());
    faults += std::cmp_less(in_a, a.count() * size_of(a.dtype)) && !may_overlap_itself(a);
  }
  CHECK(faults == 0);
  CHECK(overlapping > 300);

  const Tensor matrix = Tensor::row_major(memory, bf16, {1000000, 4096});
  CHECK_FALSE(overlap(matrix.slice(1, 0, 466), matrix.slice(1, 466, 4096)));
  CHECK_FALSE(overlap(matrix.slice(1, 0, 4096, 2), matrix.slice(1, 1, 4096, 2)));
  CHECK_FALSE(may_overlap_itself(matrix.slice(1, 0, 466).transposed()));
}

TEST_CASE("a set of intervals holds all that was added, and no more until it has been full") {
  std::mt19937 bits(5);
  const auto draw = [&] {
    const std::uintptr_t begin = bits() % 100;
    return rules::interval{begin, begin + 1 + (bits() % 9)};
  };
  int faults = 0;
  int filled = 0;
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<rules::interval> set(8);
    std::vector<rules::interval> added;
    int count = 0;
    bool was_full = false;
    while (added.size() < 20) {
      was_full = was_full || count == 8;
      count = rules::add_interval(set.data(), count, 8, added.emplace_back(draw()));
      const rules::interval read = draw();
      const bool expected = std::ranges::any_of(
          added, [&](rules::interval one) { return one.begin < read.end && read.begin < one.end; });
      const bool found = rules::meets_interval(set.data(), count, read);
      faults += count > 8 || (found != expected && (expected || !was_full));
    }
    filled += was_full;
  }
  CHECK(faults == 0);
  CHECK(filled > 20);
  CHECK(filled < 200);
}

TEST_CASE("a formula divides as C++ does, and refuses to overflow") {
  using enum Formula::Op;
  const auto apply = [](std::int64_t a, std::int64_t b, Formula::Op op) {
    return Formula{{{constant, a}, {constant, b}, {op}}}.evaluate({});
  };
  CHECK(apply(-7, 2, divide) == -3);
  CHECK(apply(-7, 2, remainder) == -1);
  CHECK(apply(5, 0, divide) == 0);
  CHECK(apply(5, 0, remainder) == 0);
  CHECK(apply(5, 7, subtract) == -2);
  CHECK(Formula().evaluate({}) == 0);
  CHECK_THROWS_AS(apply(INT64_MAX, 2, multiply), UserError);
  CHECK_THROWS_AS(apply(INT64_MIN, -1, divide), UserError);
}

}  // namespace
}  // namespace kiln::test
