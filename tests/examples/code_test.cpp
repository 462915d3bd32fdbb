// What the examples become on each target. None of this needs a GPU.
#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "kiln/kiln.h"
#include "tests/catch.h"

using namespace kiln;

// From dsl_examples.
void gemm(In a, In b, Out c);
void linear(In a, In b, In bias, Out c);
void swiglu(In x, In w_gate, In w_up, Out y);
void softmax(In x, Out y);
void explicit_gemm(In a, In b, Out c);

namespace {

const bool whole_sweeps = std::getenv("KILN_FULL") != nullptr;

/// Compiling never touches a tensor's memory, so these are views of nothing much.
Tensor tensor(DType dtype, const Shape& sizes) {
  alignas(256) static std::byte memory[256];
  return Tensor::row_major(memory, dtype, sizes);
}

Compiled compile_gemm(Target target, const std::string& schedule = "") {
  const Tensor square = tensor(bf16, {4096, 4096});
  return jit(gemm, "gemm(a, b, c)").with(schedule).compile(target, square, square.transposed(), square);
}

std::vector<Compiled> compile_examples(Target target) {
  const Tensor square = tensor(bf16, {4096, 4096});
  const Tensor half = tensor(fp16, {4096, 4096});
  const Tensor rows = tensor(fp32, {4001, 5000});
  return {compile_gemm(target),
          jit(linear, "linear").compile(target, square, square, tensor(fp32, {4096}), square),
          jit(swiglu, "swiglu").compile(target, half, half.transposed(), half.transposed(), half),
          jit(softmax, "softmax").compile(target, rows, rows)};
}

struct Outcome {
  bool succeeded = false;
  std::string output;
};

/// Runs `tool ARGUMENTS FILE` on a file with these contents.
Outcome run(const std::string& tool, const std::string& arguments, const char* file,
            const std::string& contents) {
  const auto folder = std::filesystem::temp_directory_path() / fmt::format("kiln-code-test-{}", getpid());
  std::filesystem::create_directories(folder);
  std::ofstream(folder / file, std::ios::binary) << contents;
  const std::string command =
      fmt::format("cd '{}' && '{}' {} {} >log 2>&1", folder.string(), tool, arguments, file);
  const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor)
  std::ostringstream output;
  output << std::ifstream(folder / "log").rdbuf();
  std::filesystem::remove_all(folder);
  return {status == 0, output.str()};
}

Outcome nvcc(const Compiled& compiled, std::string_view architecture) {
  return run(KILN_NVCC, fmt::format("-cubin -arch={} -Werror all-warnings", architecture), "kernel.cu",
             compiled.binary.source);
}

struct Variant {
  Target target;
  std::string schedule;
  std::vector<std::string> present;  ///< SASS instructions.
  std::vector<std::string> absent;
};

std::vector<Variant> variants() {
  std::vector<Variant> all;
  for (const Target target : all_targets()) {
    all.push_back({target, "mma=sync", {" HMMA.16816.F32.BF16", "LDSM", "LDGSTS"}, {"HGMMA", "UTCHMMA"}});
  }
  for (const Target target : {Target::sm_120, Target::sm_121})
    all.push_back({target, "specialize=on", {"UTMALDG"}, {"CALL."}});
  for (const std::string store : {"tma", "direct"}) {
    const auto add = [&](Target target, const std::string& schedule, std::vector<std::string> present,
                         std::vector<std::string> absent) {
      (store == "tma" ? present : absent).emplace_back("UTMASTG");
      present.emplace_back("UTMALDG");
      absent.emplace_back(" HMMA");
      all.push_back({target, schedule + " store=" + store, present, absent});
    };
    add(Target::sm_90a, "mma=wgmma specialize=off", {"HGMMA"}, {"USETMAXREG"});
    for (const std::string work : {"grid", "persistent", "streamk"}) {
      add(Target::sm_90a, "tile=128x256x64 specialize=on cluster=2x1 work=" + work,
          {"HGMMA.64x256x16", "USETMAXREG", "MULTICAST"}, {});
    }
    for (const Target target : {Target::sm_100a, Target::sm_103a, Target::sm_110a}) {
      // The quick run tries each store on one of these targets.
      if (!whole_sweeps && target != (store == "tma" ? Target::sm_100a : Target::sm_110a)) continue;
      add(target, "mma=tcgen05 specialize=off pair=off", {"UTCHMMA", "LDTM"}, {"2CTA"});
      for (const std::string work : {"grid", "clc", "persistent", "streamk"}) {
        for (const bool pair : {false, true}) {
          std::vector<std::string> present{"UTCHMMA", "LDTM", "UTCBAR"};
          std::vector<std::string> absent;
          (pair ? present : absent).emplace_back("UTCHMMA.2CTA");
          (work == "clc" ? present : absent).emplace_back("UGETNEXTWORKID");
          add(target, fmt::format("mma=tcgen05 specialize=on work={} pair={}", work, pair ? "on" : "off"),
              present, absent);
        }
      }
    }
  }
  return all;
}

}  // namespace

TEST_CASE("no example spills, has a stack frame or draws a ptxas advisory on any target", "[ptxas]") {
  for (const Target target : all_targets()) {
    for (const Compiled& compiled : compile_examples(target)) {
      INFO(compiled.binary.entry << " on " << name_of(target) << " with " << compiled.schedule.str());
      CHECK(compiled.faults == "");
    }
  }
}

TEST_CASE("the GEMM with explicit roles keeps within its register budgets", "[ptxas]") {
  const Tensor square = tensor(bf16, {4096, 4096});
  const Kernel kernel = jit(explicit_gemm).with("tile=128x256x64 work=persistent");
  for (const Target target : {Target::sm_90a, Target::sm_100a, Target::sm_103a, Target::sm_110a}) {
    const Compiled compiled = kernel.compile(target, square, square.transposed(), square);
    INFO(name_of(target));
    CHECK(compiled.faults == "");
    CHECK(compiled.binary.ptx.find("setmaxnreg.inc.sync.aligned.u32 232") != std::string::npos);
  }
}

TEST_CASE("a launch counts no more CTAs on an SM than its tensor memory holds", "[ptxas]") {
  const std::string schedule = "mma=tcgen05 specialize=off work=persistent stages=2 tile=";
  CHECK(compile_gemm(Target::sm_100a, schedule + "128x256x64").launch.ctas_per_sm == 2);
  CHECK(compile_gemm(Target::sm_100a, schedule + "128x80x64").launch.ctas_per_sm == 4);
  CHECK(compile_gemm(Target::sm_100a, "mma=sync").launch.ctas_per_sm == 0);
}

TEST_CASE("no variant of the GEMM spills, has a stack frame or draws a ptxas advisory", "[ptxas]") {
  for (const Variant& variant : variants()) {
    const Compiled compiled = compile_gemm(variant.target, variant.schedule);
    INFO(name_of(variant.target) << " with " << compiled.schedule.str());
    CHECK(compiled.faults == "");
  }
}

TEST_CASE("each variant's machine code holds its instructions", "[nvdisasm]") {
  for (const Variant& variant : variants()) {
    const Compiled compiled = compile_gemm(variant.target, variant.schedule);
    const Outcome sass =
        run(KILN_NVDISASM, "--print-code --no-dataflow", "kernel.cubin", compiled.binary.cubin);
    INFO(name_of(variant.target) << " with " << compiled.schedule.str());
    REQUIRE(sass.succeeded);
    std::string faults;
    for (const std::string& name : variant.present) {
      if (sass.output.find(name) == std::string::npos) faults += " lacks " + name;
    }
    for (const std::string& name : variant.absent) {
      if (sass.output.find(name) != std::string::npos) faults += " has " + name;
    }
    CHECK(faults == "");
  }
}

TEST_CASE("the emitted CUDA compiles alone under nvcc, without a warning", "[nvcc]") {
  for (const Target target : {Target::sm_80, Target::sm_90a, Target::sm_110a}) {
    for (const Compiled& compiled : compile_examples(target)) {
      const Outcome outcome = nvcc(compiled, name_of(target));
      INFO(compiled.binary.entry << " on " << name_of(target) << ": " << outcome.output);
      CHECK(outcome.succeeded);
      CHECK(compiled.binary.source.find("#include") == std::string::npos);
      if (!whole_sweeps && target != Target::sm_90a) break;
    }
  }
}

TEST_CASE("a kernel may have the name of something in the C library", "[nvcc]") {
  const Tensor rows = tensor(fp32, {64, 64});
  for (const char* declaration : {"select(stdin, errno)", "y0(EOF, linux)"}) {
    const Outcome outcome = nvcc(jit(softmax, declaration).compile(Target::sm_80, rows, rows), "sm_80");
    INFO(outcome.output);
    CHECK(outcome.succeeded);
  }
}

TEST_CASE("source that is compiled for the wrong architecture stops with a sentence", "[nvcc]") {
  const auto check_stops = [](Target target, std::string_view architecture, const std::string& sentence) {
    const Outcome outcome = nvcc(compile_gemm(target), architecture);
    INFO(outcome.output);
    CHECK_FALSE(outcome.succeeded);
    CHECK(outcome.output.find(sentence) != std::string::npos);
  };
  check_stops(Target::sm_90a, "sm_90", "This kernel uses wgmma, which needs sm_90a.");
  check_stops(Target::sm_90a, "sm_100a", "This kernel uses wgmma, which needs sm_90a.");
  check_stops(Target::sm_100a, "sm_120a",
              "This kernel uses tcgen05, which needs sm_100a, sm_103a or sm_110a.");
}
