// Input that the simulator refuses before anything runs.
#include <cstdlib>

#include "tests/catch.h"
#include "tests/sim/gemms.h"

namespace kiln::test {
namespace {

std::string load_error(const Binary& binary) {
  return thrown<UserError>([&] { make_simulator()->load(binary); });
}

std::string launch_error(const LaunchShape& shape, const SimulatorOptions& options = {}) {
  return thrown<UserError>(
      [&] { Arguments().add(nullptr).launch(*make_simulator(options), ptx_kernel(""), shape); });
}

TEST_CASE("a mistake in PTX is named with its line") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"frobnicate.u32 %r0;", "does not know the instruction `frobnicate.u32`"},
      {"tex.1d.v4.f32.s32 {%r0, %r1, %r2, %r3}, [%d0, {%r0}];", "does not know the instruction `tex.1d"},
      {"add.sideways.u32 %r0, 1, 2;", "does not know `.sideways`"},
      {"add.u32 %r0, 1;", "an operand is missing"},
      {"add.u32 %r0, 1, 2, 3;", "too many operands"},
      {"add.u32 %r16, 1, 2;", "`%r16` is not declared"},
      {"add.u32 3, 1, 2;", "must go to a register"},
      {"ld.global.v4.u32 {%r0, %r1}, [%out];", "expected 4 values, but found 2"},
      {"{ inner: ret; } bra inner;", "the label `inner` is not defined"},
      {"mov.u32 %r0, 99999999999999999999999;", "expected a number"},
      {"mov.u32 %r0 1;", "expected `;`"},
      {"call missing;", "`missing` is not defined"},
      {"\x80", "is not PTX text"},
      {std::string(100000, '{'), "nested too deeply"},
      {".local .b8 huge[2000000000][2000000000];", "exceeds 256 MiB"},
      {"tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;"
       "tcgen05.relinquish_alloc_permit.cta_group::2.sync.aligned;",
       "the same CTA group"}};
  for (const auto& [code, reason] : cases) {
    const std::string error = load_error(ptx_kernel(code));
    CAPTURE(error);
    CHECK(error.starts_with("PTX line 8: "));
    CHECK(contains(error, reason));
  }
}

TEST_CASE("PTX cut off anywhere inside its kernel is refused with a line") {
  const std::string& whole = compile_gemm(Gemm::hopper).ptx;
  for (std::size_t length = whole.find(".entry") + 1; length < whole.find("ret;"); length += 211) {
    REQUIRE(load_error({.ptx = whole.substr(0, length)}).starts_with("PTX line "));
  }
  CHECK(contains(load_error({}), "expected `.version`"));
}

TEST_CASE("a function may be declared before it is defined, but is defined once") {
  CHECK(load_error(ptx_kernel("call f;", ".func f(); .func f() { ret; }")) == "");
  for (const std::string first : {".func kernel(.param .b32 x) { ret; }", ".entry kernel() { ret; }"}) {
    CHECK(contains(load_error(ptx_kernel("", first)), "the function `kernel` is defined twice"));
  }
}

TEST_CASE("a wrong or missing kernel name lists the kernels") {
  Binary binary = ptx_kernel("", ".entry _Z5otherv() { ret; }");
  CHECK(contains(load_error(binary), "name one of other, kernel"));
  binary.entry = "absent";
  CHECK(contains(load_error(binary), "no kernel named `absent`"));
  binary.entry = "other";
  CHECK(load_error(binary) == "");
}

TEST_CASE("a C++ name may leave out whatever tells no two kernels apart") {
  // n::k<float, 3u>(float*), n::k<int, 3u>(int*), f(int) and f(float)
  Binary binary = ptx_kernel("",
                             ".entry _ZN1n1kIfLj3EEEvPT_() { ret; } .entry _ZN1n1kIiLj3EEEvPT_() { ret; }"
                             ".entry _Z1fi() { ret; } .entry _Z1ff() { ret; }");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"n::k<float, 3u>", ""},
      {"k<int,3>", ""},
      {"k<int>", ""},
      {"f(float)", ""},
      {"_Z1fi", ""},
      {"k", "name one of n::k<float, 3u>, n::k<int, 3u>"},
      {"f", "name one of f(int), f(float)"},
      {"k<int, 4>", "no kernel named"},
      {"nel", "no kernel named"}};
  for (const auto& [name, reason] : cases) {
    binary.entry = name;
    const std::string error = load_error(binary);
    CAPTURE(name, error);
    CHECK((reason.empty() ? error.empty() : contains(error, reason)));
  }
}

TEST_CASE("a launch that no GPU would take is refused") {
  CHECK(launch_error({}) == "");
  CHECK(contains(launch_error({.block = {32, 33, 1}}), "between 1 and 1024 threads"));
  CHECK(contains(launch_error({.grid = {0, 1, 1}}), "a grid of 0x1x1"));
  CHECK(contains(launch_error({.grid = {1, 65536, 1}}), "a grid of 1x65536x1"));
  CHECK(contains(launch_error({.grid = {3, 1, 1}, .cluster = {2, 1, 1}}), "do not divide"));
  CHECK(contains(launch_error({.grid = {32, 1, 1}, .cluster = {32, 1, 1}}), "between 1 and 16 CTAs"));
  CHECK(contains(launch_error({.shared_bytes = 232449}), "232449 bytes of shared memory"));
}

TEST_CASE("a launch too large to simulate is refused at once, and the environment raises the limit") {
  CHECK(contains(launch_error({.grid = {0x7FFFFFFF, 65535, 65535}, .block = {1024, 1, 1}}),
                 "limit of 67108864; raise it with KILN_SIM_MAX_THREADS"));
  const LaunchShape shape{.block = {64, 1, 1}};
  CHECK(contains(launch_error(shape, {.max_threads = 63}), "limit of 63"));
  setenv("KILN_SIM_MAX_THREADS", "64", 1);
  CHECK(launch_error(shape, {.max_threads = 63}) == "");
  setenv("KILN_SIM_MAX_THREADS", "lots", 1);
  CHECK(contains(launch_error(shape), "must be a positive whole number"));
  unsetenv("KILN_SIM_MAX_THREADS");
}

TEST_CASE("a tensor map that the driver would refuse is refused") {
  alignas(16) std::array<char, 32> memory{};
  const auto error = [&](void (*change)(TensorMapFields&)) {
    TensorMapFields fields{memory.data(), bf16, 2, {64, 64}, {0, 128}, {64, 8}, 128};
    change(fields);
    TensorMap map{};
    return thrown<UserError>([&] { make_simulator()->encode(fields, map); });
  };
  CHECK(error([](TensorMapFields&) {}) == "");
  CHECK(contains(error([](TensorMapFields& f) { f.rank = 6; }), "rank is 6"));
  CHECK(contains(error([](TensorMapFields& f) { f.base = static_cast<char*>(f.base) + 8; }), "its base"));
  CHECK(contains(error([](TensorMapFields& f) { f.sizes[1] = 0; }), "size 1 is 0"));
  CHECK(contains(error([](TensorMapFields& f) { f.stride_bytes[1] = 130; }), "stride 1 is 130"));
  CHECK(contains(error([](TensorMapFields& f) { f.box[1] = 257; }), "is 257"));
  CHECK(contains(error([](TensorMapFields& f) { f.box[0] = 4; }), "8 bytes, not a multiple of 16"));
  CHECK(contains(error([](TensorMapFields& f) { f.swizzle_bytes = 64; }), "more than its swizzle"));
}

TEST_CASE("an im2col map that the driver would refuse is refused") {
  alignas(16) std::array<char, 32> memory{};
  const auto error = [&](int pixels, PixelWalk across) {
    const TensorMapFields fields{memory.data(), bf16, 4,      {8, 4, 4, 1}, {0, 16, 64, 256},
                                 {8, 1, 1, 1},  0,    pixels, {across}};
    TensorMap map{};
    return thrown<UserError>([&] { make_simulator()->encode(fields, map); });
  };
  CHECK(error(1024, {8, -128, 127}) == "");
  CHECK(contains(error(1025, {}), "1025 pixels"));
  CHECK(contains(error(8, {9, 0, 0}), "step 1 is 9"));
  CHECK(contains(error(8, {1, 0, 128}), "are not from -128 to 127"));
  CHECK(contains(error(8, {1, 0, -4}), "bounding box is empty"));
}

}  // namespace
}  // namespace kiln::test
