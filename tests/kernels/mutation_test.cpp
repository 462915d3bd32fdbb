// Takes each wait, fence and barrier out of an emitted kernel in turn, and flips each phase. The simulator
// must report every mutant but those that are excused here, each with its reason.
#include <algorithm>
#include <regex>

#include "compiler/jit/cache.h"
#include "runtime/launcher.h"
#include "tests/kernels/rig.h"

namespace kiln::test {
namespace {

/// The first product's result is the second one's left operand, as in attention.
void chain(In a, In b, Out c) {
  const Axis d = axis(64, "d");
  const Axis e = axis(64, "e");
  for (auto m : tiles(c.size(0))) {
    const Tile query = a.fill(0)(m, d);
    Tile acc = zeros({m, e}, fp32);
    for (auto n : loop(b.size(0))) acc = mma(cast(mma(query, transpose(b(n, d))), bf16), b(n, e), acc);
    c(m, e) = acc;
  }
}

/// Threads fetch the right operand from its ring, and write it back for the tensor cores.
void converted(In a, In b, Out c) {
  for (auto [m, n] : tiles(c)) {
    Tile acc = zeros({m, n}, fp32);
    for (auto k : reduction(a.size(1))) acc = mma(a(m, k), cast(b(k, n) * 2, bf16), acc);
    c(m, n) = acc;
  }
}

/// No MMA, and a sum across warps.
void column_sums(In /*a*/, In b, Out c) {
  for (auto [m, n] : tiles(each(5), each(2))) {
    Tile total = zeros({}, fp32);
    for (auto k : loop(b.size(0))) total = max(total, sum(cast(b(k, n), fp32), k));
    c(m, n) = total;
  }
}

struct Subject {
  Target target;
  std::string schedule;
  Kernel kernel = plain_gemm().with("tile=128x64x64 stages=3 warps=8");
};

struct Mutant {
  const Subject* subject = nullptr;
  LaunchDescription launch;
  std::string entry;
  std::string source;
  std::string change;
};

/// Five tiles for two CTAs or clusters, so that each takes several and a split cuts one.
struct Operands {
  Operands(Rig& rig, int ctas, int depth)
      : a(rig.input(bf16, {640L * ctas, depth})),
        b(rig.input(bf16, {depth, 64}, {.dense = 0})),
        c(rig.output(bf16, {640L * ctas, 64})) {}
  Guarded a, b, c;
};

/// `context` is the code around a call, with no white space and with @ before the call.
bool is_excused(const std::string& context) {
  static const std::regex excuses(
      // Another line orders the same accesses. The barrier that follows releases the initialization too.
      "@publish_barriers"
      // A ring's first fills go to slots that were read before the last barrier of the previous tile.
      R"(|@__syncthreads\(\);constint\w+=shared\+\w+_fill_slot)"
      R"(|stage\*\d+<\w+\)\{if\(thread==0\)\{@barrier_wait)"
      // The barrier that publishes a converted operand has also ended the reads of its source.
      R"(|pin\(acc\d*\);(//[\w.:]+)?@__syncwarp)"
      // These keep the flag of a split apart from other users of its memory, and a GEMM has none.
      R"(|@role_barrier<[\d,]+>\(\);(if\(thread==0\)\{[^;]*claim_pieces|\w+=came_last))"
      // The wait for tensor-memory loads has already brought the lanes together.
      R"(|tcgen05_fence_before\(\);@__syncwarp)"
      // Blind spots. The simulator rejoins a warp's lanes by itself, starts both CTAs of a pair together, and
      // does not count allocating or freeing tensor memory as an access that needs the tcgen05 fences.
      R"(|@(cluster_barrier\(\);)?__syncwarp\(\);(if\(warp==0\)allocate_|tcgen05_fence_before))"
      R"(|fence_async_proxy\(\);@__syncwarp)"
      R"(|@__syncwarp\(\);(next_slot<\d+>\(\w+_fill_slot|\w+_fill_phase))"
      R"(|@tcgen05_fence_before\(\);(cluster_barrier|__syncthreads))"
      R"(|@tcgen05_fence_after\(\);(constinttensor_memory|free_tensor_memory))");
  return std::regex_search(context, excuses);
}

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
    if (name == "barrier_init" || name.starts_with("__shfl")) continue;
    const std::size_t at = body + call->position();
    std::string context = source.substr(at - 80, 80) + "@" + source.substr(at, 200);
    std::erase_if(context, [](char c) { return c == ' ' || c == '\n'; });
    if (is_excused(context)) continue;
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
    // The loop is longer than the ring and ends inside a trip, is shorter, or is empty.
    const Operands operands(rig, mutant.launch.cluster, interleaving == 1 ? 48 : interleaving == 2 ? 0 : 656);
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

TEST_CASE("the simulator reports every kernel that lacks a wait, a fence or a barrier") {
  std::vector<Subject> subjects{
      {Target::sm_80, "mma=sync work=persistent"},
      {Target::sm_90a, "cluster=2x1 work=streamk store=tma"},
      {Target::sm_90a, "mma=sync specialize=on cluster=1x1 work=persistent store=direct"},
      {Target::sm_100a, "pair=on work=clc store=direct"},
      {Target::sm_90a, "tile=128x64 warps=8 stages=2 overlap=on turns=off work=persistent store=direct",
       jit(chain)},
      {Target::sm_90a,
       "tile=128x64x64 warps=8 stages=2 mma=wgmma swap=off specialize=on cluster=1x1 work=persistent "
       "store=direct",
       jit(converted)},
      {Target::sm_80, "tile=128 warps=4 work=persistent", jit(column_sums)},
  };
  if (sweeps_whole()) {
    subjects.insert(subjects.end(), {{Target::sm_90a, "specialize=off work=persistent store=direct"},
                                     {Target::sm_100a, "specialize=off work=persistent store=direct"},
                                     {Target::sm_100a, "cluster=1x1 work=persistent store=tma"},
                                     {Target::sm_110a, "pair=on work=streamk store=tma"}});
  }
  std::vector<Mutant> mutants;
  for (const Subject& subject : subjects) {
    INFO(subject.schedule);
    Rig rig(subject.target);
    const Operands operands(rig, 1, 64);
    const Compiled compiled =
        subject.kernel.with(subject.schedule).compile(subject.target, operands.a, operands.b, operands.c);
    REQUIRE_FALSE(is_reported({&subject, compiled.launch, compiled.binary.entry, compiled.binary.source}, 2));
    const std::vector<Mutant> own = mutants_of(subject, compiled);
    CHECK(own.size() >= 2);
    mutants.insert(mutants.end(), own.begin(), own.end());
  }
  check_in_parallel(mutants.size(), [&](std::size_t index) {
    const Mutant& mutant = mutants[index];
    if (is_reported(mutant, 8)) return std::string();
    return fmt::format("{} {} survives {}", name_of(mutant.subject->target), mutant.subject->schedule,
                       mutant.change);
  });
}

}  // namespace
}  // namespace kiln::test
