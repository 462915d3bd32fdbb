// Each stock kernel runs under a seeded sample of its listed schedules: for each MMA instruction, with and
// without specialized warps. A race shows in some runs only, so each schedule runs several times.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>

#include "compiler/tune/contest.h"
#include "tools/kiln/check.h"
#include "tools/kiln/problem.h"

namespace kiln::cli {
namespace {

constexpr int runs_on_gpu = 4;

struct Example {
  std::string settings;
  std::vector<std::string> always;  ///< Schedules that join every sample.
};

/// Sizes that fill a large GPU. A kernel that is not listed runs at its default sizes.
const std::map<std::string, std::vector<Example>> large_examples{
    {"add_rms_norm", {{"1000x7168 out_dtype=e4m3"}}},
    {"attention",
     {{"b=2 h=16 s=1024 d=128"}, {"b=3 h=24 kv=8 s=777 t=1001 d=64 causal=on dtype=fp16 lse=on"}}},
    {"attention_backward", {{"b=3 h=12 kv=6 s=500 t=777 d=128 causal=on"}}},
    {"conv2d", {{"n=32 h=28 w=28 c=128 k=128 padding=1"}}},
    {"cumsum", {{"rows=1000 cols=1003 dtype=fp32"}, {"rows=2 cols=70001 dtype=int32", {"launches=one"}}}},
    {"decode_attention", {{"b=32 h=32 kv=8 s=1000 d=128"}}},
    {"fp8_gemm", {{"2048x2048x2048"}, {"2048x2048x2048 scales=block"}}},
    {"gemm",
     // Under this schedule, TMA refills a slot soon after the warps have asked for its last fragments.
     {{"2048x2048x2048 out_dtype=fp32",
       {"mma=sync specialize=on tile=64x128x64 stages=4 warps=8 work=grid cluster=1x1"}},
      {"2001x1503x1021 bias=on act=silu dtype=fp16"},
      {"384x512x32768 b.dense=n"},
      {"1536x1536x1024 dtype=tf32"},
      {"1024x1536x512 dtype=fp32"},
      {"1000x1532x516 dtype=fp32 a.dense=m b.dense=n"}}},
    {"gated_delta", {{"b=4 h=16 s=300 d=128"}}},
    {"grouped_gemm", {{"rows=1536+96+700+0+1020+328+8+408 n=1024 k=1024"}}},
    {"int4_gemm", {{"16x14336x4096"}, {"1024x2048x2048"}}},
    {"layer_norm", {{"4096x2056"}}},
    {"mla_decode", {{"b=70 h=100 s=300"}}},
    {"moe", {{"tokens=1000 experts=32 top=4 hidden=256 inter=128", {"launches=one"}}}},
    {"prefill_attention", {{"b=3 h=24 kv=8 s=1001 tokens=1500 d=128 page=16 causal=on"}}},
    {"rms_norm", {{"256x32768"}}},
    {"sample",
     {{"rows=64 vocab=32000 top_k=50 top_p=0.9", {"launches=one"}}, {"rows=512 vocab=2000 top_k=2"}}},
    {"scaled_gemm", {{"2048x2048x2048"}}},
    {"softmax", {{"4096x2047"}, {"128x65536 dtype=fp32"}}},
    {"sort", {{"rows=512 cols=1000 dtype=fp32"}, {"rows=8 cols=40000 descending=on", {"launches=one"}}}},
    {"swiglu", {{"2048x2048x1024"}}}};

std::vector<Schedule> listed(const Kernel& kernel, const Schedule& request, const Problem& problem) {
  std::vector<Schedule> schedules;
  try {
    for (const Estimate& estimate : kernel.with(request).candidates(problem.layout()))
      schedules.push_back(estimate.schedule);
  } catch (const UserError&) {
    return {};  // The target or the kernel has none of this kind.
  }
  return schedules;
}

/// The model's choice of each kind, and some of the others.
std::set<std::string> sample(const Checkup& checkup, const Kernel& kernel, const Problem& problem,
                             std::mt19937_64& bits) {
  std::set<std::string> names;
  for (const Schedule& kind : Schedule::parse_space("mma=sync|wgmma|tcgen05 specialize=on|off")) {
    std::vector<Schedule> all = listed(kernel, kind, problem);
    for (std::size_t i = 0; i < std::min<std::size_t>(all.size(), checkup.samples); ++i) {
      if (i > 0) std::swap(all[i], all[i + (bits() % (all.size() - i))]);
      names.insert(all[i].str());
    }
  }
  return names;
}

std::string hold_contest(const Checkup& checkup, const Problem& problem, const Kernel& kernel,
                         const std::set<std::string>& schedules) {
  const Operands operands = problem.allocate(checkup.device, checkup.seed);
  std::vector<detail::Contestant> contestants;
  std::vector<detail::Contestant*> field;
  contestants.reserve(schedules.size());
  for (const std::string& name : schedules)
    field.push_back(&contestants.emplace_back(detail::Contestant::of(name, kernel.with(name))));
  detail::Contest(checkup.device, kernel.declaration(), operands.arguments)
      .check(field, {}, checkup.is_small() ? 1 : runs_on_gpu);
  std::string faults;
  for (const detail::Contestant& contestant : contestants)
    if (!contestant.failure.empty())
      faults += fmt::format("\n  \"{}\": {}", contestant.name, contestant.failure);
  return faults;
}

}  // namespace

std::vector<Trial> schedule_trials(const Checkup& checkup) {
  std::mt19937_64 bits(checkup.seed);
  const Target target = target_of(checkup.device->info());
  std::vector<Trial> trials;
  for (const auto& [name, family] : stock_families()) {
    const bool large = !checkup.is_small() && large_examples.contains(name);
    for (const Example& example : large ? large_examples.at(name) : std::vector<Example>(1)) {
      const auto problem = std::make_shared<const Problem>(name, example.settings);
      const Kernel kernel = checkup.placed(problem->kernel());
      std::set<std::string> schedules = sample(checkup, kernel, *problem, bits);
      for (const std::string& text : example.always)
        if (!listed(kernel, Schedule::parse(text), *problem).empty()) schedules.insert(text);
      if (schedules.empty()) continue;  // The kernel needs another target.
      Trial& trial =
          trials.emplace_back(fmt::format("{} under {} schedules", problem->str(), schedules.size()),
                              [=] { return hold_contest(checkup, *problem, kernel, schedules); });
      for (const std::string& schedule : schedules) {
        trial.preparations.emplace_back(
            [=] { static_cast<void>(kernel.with(schedule).compile(target, problem->layout())); });
      }
    }
  }
  return trials;
}

}  // namespace kiln::cli
