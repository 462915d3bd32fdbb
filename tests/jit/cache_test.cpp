#include "compiler/jit/cache.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <set>

#include "runtime/files.h"
#include "tests/fixtures.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;

nvrtc::Input kernel_storing(int value) {
  return {.source = "extern \"C\" __global__ void f(int* p) { *p = " + std::to_string(value) + "; }",
          .architecture = "sm_90a",
          .entry = "f"};
}

struct EmptyCache {
  TemporaryFolder folder;
  Variable cache{"KILN_CACHE_DIR", folder / "cache"};
  fs::path entries = folder / "cache/kernels";

  /// As a new process would.
  static cache::Result compile(int value) {
    cache::forget();
    return cache::compile(kernel_storing(value));
  }

  [[nodiscard]] std::vector<fs::path> files() const { return {fs::directory_iterator(entries), {}}; }
};

TEST_CASE("NVRTC gives a cubin, PTX with lines, and what ptxas said") {
  const nvrtc::Output output = nvrtc::compile(
      {.source =
           R"(extern "C" __global__ void f(int* p) { int t[200]; for (int i = 0; i < 200; ++i) t[i] = p[i];
                     asm volatile("setmaxnreg.inc.sync.aligned.u32 232;"); t[p[1]] = 1; *p = t[*p]; })",
       .architecture = "sm_90a"});
  CHECK(output.binary.cubin.starts_with("\177ELF"));
  CHECK_THAT(output.binary.ptx, says(".loc\t1 2 "));
  CHECK(output.report.stack_bytes == 800);
  CHECK(output.report.registers > 8);
  REQUIRE(output.report.advisories.size() == 1);
  CHECK_THAT(output.report.advisories[0], says("C7508"));
  CHECK(
      nvrtc::Report::parse("0 bytes stack frame, 12 bytes spill stores, 20 bytes spill loads").spill_bytes ==
      32);
  CHECK_THAT(
      message_of([] { nvrtc::compile({.source = "\n?", .architecture = "sm_90a", .file = "mine.cu"}); }),
      says("mine.cu(2): error"));
}

TEST_CASE("a change of source, target, option, NVRTC or Kiln changes the key") {
  nvrtc::Input other_target = kernel_storing(1);
  other_target.architecture = "sm_110a";
  nvrtc::Input other_option = kernel_storing(1);
  other_option.options = {"-G"};
  const std::set keys{cache::key(kernel_storing(1), "13.0", "1"), cache::key(kernel_storing(2), "13.0", "1"),
                      cache::key(other_target, "13.0", "1"),      cache::key(other_option, "13.0", "1"),
                      cache::key(kernel_storing(1), "13.1", "1"), cache::key(kernel_storing(1), "13.0", "2")};
  CHECK(keys.size() == 6);
}

TEST_CASE_METHOD(EmptyCache, "an entry comes back whole, and only its user can read it") {
  const cache::Result first = compile(1);
  const cache::Result second = compile(1);
  CHECK(first.compiled);
  CHECK_FALSE(second.compiled);
  CHECK(second.output->binary.cubin == first.output->binary.cubin);
  CHECK(second.output->binary.ptx == first.output->binary.ptx);
  CHECK(second.output->report.registers == first.output->report.registers);
  CHECK(fs::status(entries).permissions() == fs::perms::owner_all);
  CHECK(fs::status(files().at(0)).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
}

TEST_CASE_METHOD(EmptyCache, "a truncated or altered entry is compiled again and mended") {
  compile(1);
  const std::string good = read_file(files().at(0));
  std::string flipped = good;
  flipped[good.size() / 2] ^= 1;
  for (const std::string& bad :
       {std::string(), good.substr(0, 20), good.substr(0, good.size() - 1), flipped}) {
    write_file(files().at(0), bad);
    CHECK(compile(1).compiled);
    CHECK_FALSE(compile(1).compiled);
  }
}

TEST_CASE_METHOD(EmptyCache, "a cache that cannot be made, or that others can write, is done without") {
  compile(1);
  chmod(entries.c_str(), 0777);
  CHECK(compile(1).compiled);
  write_file(folder / "file", "");
  const Variable blocked("KILN_CACHE_DIR", folder / "file/cache");
  CHECK(compile(1).output->binary.cubin.starts_with("\177ELF"));
}

TEST_CASE_METHOD(EmptyCache, "the least recently used entries go when the cache is over its limit") {
  compile(1);
  const Variable limit("KILN_CACHE_BYTES", std::to_string(fs::file_size(files().at(0)) * 5 / 2));
  compile(2);
  compile(1);
  compile(3);
  CHECK(files().size() == 2);
  CHECK_FALSE(compile(1).compiled);
  CHECK(compile(2).compiled);
}

TEST_CASE_METHOD(EmptyCache, "eight processes compile one kernel into one cache") {
  for (int i = 0; i < 8; ++i)
    if (fork() == 0) _exit(compile(1).output->binary.cubin.empty());
  for (int i = 0; i < 8; ++i) {
    int status = -1;
    wait(&status);
    CHECK(status == 0);
  }
  CHECK(files().size() == 1);
  CHECK_FALSE(compile(1).compiled);
}

TEST_CASE_METHOD(EmptyCache, "a full disk leaves no part of an entry") {
  if (fork() == 0) {
    const rlimit little{1000, 1000};
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &little);
    _exit(compile(1).output->binary.cubin.empty());
  }
  int status = -1;
  wait(&status);
  CHECK(status == 0);
  CHECK(files().empty());
}

}  // namespace
}  // namespace kiln::test
