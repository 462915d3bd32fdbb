// Follows the advice in each refusal of a random schedule, as a user would, until the kernel compiles.
#include <map>
#include <regex>
#include <set>

#include "tests/kernels/dice.h"

namespace kiln::test {
namespace {

using Keys = std::map<std::string, std::string>;

std::string text_of(const Keys& keys) {
  std::string text;
  for (const auto& [key, value] : keys) text += fmt::format("{}={} ", key, value);
  return text;
}

void follow(const std::string& message, Keys& keys) {
  static const std::regex settings(R"((?:use|goes only with|as with|needs) ((?:[\w.]+=[\w:]+ ?)+))");
  static const std::regex setting(R"(([\w.]+)=([\w:]+))");
  static const std::regex legal(R"((\w+) cannot be .*takes (\w+))");
  static const std::regex needless(R"(([\w.]+)(=\w+ .*leave it out| names no))");
  static const std::regex smaller("(smaller tile|fewer columns|too long for TMA)");
  std::smatch found;
  std::string advised;
  for (std::sregex_iterator at(message.begin(), message.end(), settings), end; at != end; ++at)
    advised = at->str(1);
  for (std::sregex_iterator at(advised.begin(), advised.end(), setting), end; at != end; ++at)
    keys[at->str(1)] = at->str(2);
  if (!advised.empty()) return;
  if (std::regex_search(message, found, legal)) {
    keys[found.str(1)] = found.str(2);
  } else if (std::regex_search(message, found, needless)) {
    keys.erase(found.str(1));
  } else if (std::regex_search(message, smaller)) {
    keys.erase("tile");
  }
}

void chain(In a, In b, Out c) {
  const Axis d = axis(a.fixed_size(1), "d");
  const Axis e = axis(a.fixed_size(1), "e");
  for (auto m : tiles(c.size(0))) {
    Tile acc = zeros({m, e}, fp32);
    for (auto n : loop(b.size(0), "n"))
      acc = mma(cast(mma(a(m, d), transpose(b(n, d))), a.dtype()), b(n, e), acc);
    c(m, e) = acc;
  }
}

void row_sums(In a, In b, Out c) {
  for (auto m : tiles(c.size(0))) {
    Tile total = zeros({m}, fp32);
    for (auto n : reduction(a.size(1), "n")) total = total + sum(cast(a(m, n), fp32) * b(m, n), n);
    c(m, 0) = total;
  }
}

TEST_CASE("the advice in a refusal leads to a schedule that compiles") {
  check_cases(200, 3000, [](std::size_t number) {
    Dice dice(number);
    Rig rig(dice.among({Target::sm_80, Target::sm_90a, Target::sm_90a, Target::sm_100a, Target::sm_120}));
    const int kind = dice.below(3);
    const Kernel kernel = kind == 0 ? plain_gemm() : kind == 1 ? jit(chain) : jit(row_sums);
    const DType dtype = dice.among({bf16, bf16, tf32, fp32});
    const Guarded a = rig.output(dtype, {64, 64}, {.skew = dice.one_in(5) ? 1 : 0});
    const Guarded c = rig.output(fp32, {64, 64});

    Keys keys;
    const auto sometimes = [&](const char* key, std::initializer_list<const char*> values) {
      if (dice.one_in(5)) keys[key] = dice.among(values);
    };
    sometimes("tile", {"64x64", "128x256", "256x256", "24x40", "512x64"});
    sometimes("mma", {"sync", "wgmma", "tcgen05"});
    sometimes("mma.2", {"sync", "wgmma"});
    sometimes("warps", {"2", "4", "8", "16", "24"});
    sometimes("stages", {"1", "3", "12", "40"});
    sometimes("cluster", {"2x1", "2x2", "3x1"});
    sometimes("work", {"grid", "clc", "streamk"});
    sometimes("spread", {"2", "8"});
    sometimes("store", {"tma", "staged"});
    sometimes("pages", {"tma"});
    for (const char* key : {"specialize", "swap", "pair", "overlap", "turns", "ring"})
      sometimes(key, {"on", "off"});

    std::set<Keys> tried;
    std::string story = fmt::format("case {} on {}", number, name_of(rig.target));
    while (tried.insert(keys).second) {
      try {
        const Schedule best = kernel.with(text_of(keys)).candidates(a, a, c).front().schedule;
        if (number % 50 == 0) static_cast<void>(kernel.with(best).source(rig.target, a, a, c));
        return std::string();
      } catch (const UserError& error) {
        story += fmt::format("\n  {}-> {}", text_of(keys), error.what());
        follow(error.what(), keys);
      }
    }
    return story;
  });
}

}  // namespace
}  // namespace kiln::test
