// Takes each wait, fence and barrier out of an emitted GEMM in turn, and flips each phase. The simulator must
// report every mutant, so no line of synchronization is either superfluous or unchecked.
#include <algorithm>
#include <regex>

#include "compiler/jit/cache.h"
#include "runtime/launcher.h"
#include "tests/kernels/rig.h"

namespace kiln::test {
namespace {

struct Subject {
  Target target;
  std::string schedule;
};

struct Mutant {
  const Subject* subject = nullptr;
  LaunchDescription launch;
  std::string entry;
  std::string source;
  std::string change;
};

/// Five tiles on two CTAs or pairs, each longer than the ring: every slot is used again, and a split cuts
/// one.
struct Operands {
  explicit Operands(Rig& rig)
      : a(rig.input(bf16, {1280, 512})),
        b(rig.input(bf16, {512, 192}, {.dense = 0})),
        c(rig.output(bf16, {1280, 192})) {}
  Guarded a, b, c;
};

std::vector<Mutant> mutants_of(const Subject& subject, const Compiled& compiled) {
  static const std::regex synchronization(
      R"((\w*(wait|fence|barrier|sync|commit|publish|leave|begin)\w*)(<[^>]*>)?\(.*\);)");
  const std::string& source = compiled.binary.source;
  const std::size_t body = source.find('{', source.rfind("__global__"));
  std::vector<Mutant> mutants;
  for (std::sregex_iterator
           call(source.begin() + static_cast<std::ptrdiff_t>(body), source.end(), synchronization),
       end;
       call != end; ++call) {
    const std::string name = call->str(1);
    if (name == "barrier_init" || name == "__shfl_sync") continue;
    const std::size_t at = body + call->position();
    const auto add = [&](std::string_view verb, std::size_t length, const std::string& replacement) {
      const auto line = 1 + std::ranges::count(source.substr(0, at), '\n');
      mutants.push_back({&subject, compiled.launch, compiled.binary.entry,
                         std::string(source).replace(at, length, replacement),
                         fmt::format("{} line {}, {}", verb, line, call->str())});
    };
    add("without", call->length(), ";");
    if (name == "barrier_wait")
      add("flipping", name.size(), "[](int b, int phase) { barrier_wait(b, phase ^ 1); }");
  }
  return mutants;
}

/// Whether the simulator's checks object under any of a few interleavings. A wrong result alone does not
/// count.
bool is_reported(const Mutant& mutant, int interleavings) {
  const auto output =
      cache::compile({mutant.source, std::string(name_of(mutant.subject->target)), mutant.entry}).output;
  for (int interleaving = 0; interleaving < interleavings; ++interleaving) {
    Rig rig(mutant.subject->target, interleaving, mutant.launch.cluster * 2);
    const Operands operands(rig);
    const std::array<Argument, 3> arguments{
        {{.tensor = operands.a.tensor()}, {.tensor = operands.b.tensor()}, {.tensor = operands.c.tensor()}}};
    const Launcher launcher(rig.device, output->binary, mutant.launch,
                            {"gemm", {{"a"}, {"b"}, {"c", true, true}}});
    try {
      Workspace workspace(launcher.pool(), nullptr);
      launcher.launch(arguments, workspace);
    } catch (const HazardError&) {
      return true;
    }
  }
  return false;
}

TEST_CASE("the simulator reports every GEMM that lacks a wait, a fence or a barrier") {
  std::vector<Subject> subjects{
      {Target::sm_80, "mma=sync work=persistent"},
      {Target::sm_90a, "cluster=2x1 work=streamk store=tma"},
      {Target::sm_100a, "pair=on work=clc store=direct"},
  };
  if (sweeps_whole()) {
    subjects.insert(subjects.end(), {{Target::sm_90a, "specialize=off work=persistent store=direct"},
                                     {Target::sm_100a, "specialize=off work=grid store=direct"},
                                     {Target::sm_100a, "cluster=1x1 work=persistent store=tma"},
                                     {Target::sm_110a, "pair=on work=streamk store=tma"}});
  }
  std::vector<Mutant> mutants;
  for (const Subject& subject : subjects) {
    INFO(subject.schedule);
    Rig rig(subject.target);
    const Operands operands(rig);
    const Compiled compiled = plain_gemm()
                                  .with("tile=128x192x64 stages=3 warps=8 " + subject.schedule)
                                  .compile(subject.target, operands.a, operands.b, operands.c);
    REQUIRE_FALSE(is_reported({&subject, compiled.launch, compiled.binary.entry, compiled.binary.source}, 2));
    const std::vector<Mutant> own = mutants_of(subject, compiled);
    CHECK(own.size() >= 4);
    mutants.insert(mutants.end(), own.begin(), own.end());
  }
  check_in_parallel(mutants.size(), [&](std::size_t index) {
    const Mutant& mutant = mutants[index];
    if (is_reported(mutant, 4)) return std::string();
    return fmt::format("{} {} survives {}", name_of(mutant.subject->target), mutant.subject->schedule,
                       mutant.change);
  });
}

}  // namespace
}  // namespace kiln::test
