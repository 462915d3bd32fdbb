// The SIMD video instructions, behind CUDA's `__vadd4`, `__vsadu4`, `__vcmpgtu2` and their like.
#include <algorithm>
#include <cstdlib>

#include "runtime/sim/instructions/lanewise.h"

namespace kiln::sim {
namespace {

using Operation = i64 (*)(i64, i64);

Operation take_operation(Decoder& d) {
  static const std::map<std::string_view, Operation> operations = {
      {"vadd", [](i64 a, i64 b) { return a + b; }},
      {"vsub", [](i64 a, i64 b) { return a - b; }},
      {"vavrg", [](i64 a, i64 b) { return (a + b + (a + b >= 0 ? 1 : 0)) >> 1; }},
      {"vabsdiff", [](i64 a, i64 b) { return std::abs(a - b); }},
      {"vmin", [](i64 a, i64 b) { return std::min(a, b); }},
      {"vmax", [](i64 a, i64 b) { return std::max(a, b); }},
      {"eq", [](i64 a, i64 b) -> i64 { return a == b; }},
      {"ne", [](i64 a, i64 b) -> i64 { return a != b; }},
      {"lt", [](i64 a, i64 b) -> i64 { return a < b; }},
      {"le", [](i64 a, i64 b) -> i64 { return a <= b; }},
      {"gt", [](i64 a, i64 b) -> i64 { return a > b; }},
      {"ge", [](i64 a, i64 b) -> i64 { return a >= b; }}};
  const std::string_view name = d.name().substr(0, d.name().size() - 1);
  return operations.at(name == "vset" ? d.require({"eq", "ne", "lt", "le", "gt", "ge"}) : name);
}

void video(Decoder& d) {
  const int bits = d.name().ends_with('4') ? 8 : 16;
  const Operation operation = take_operation(d);
  const bool is_signed = !d.name().starts_with("vset") && d.type().is_signed();
  const Extend left({d.type().kind, bits});
  const Extend right({d.type().kind, bits});
  const bool saturate = d.take("sat");
  const bool accumulate = d.take("add");
  const auto most = static_cast<i64>(low_bits(is_signed ? bits - 1 : bits));
  compute<3>(d, types::b32, [=](u64 a, u64 b, u64 c) {
    u64 result = accumulate ? c : 0;
    for (int shift = 0; shift < 32; shift += bits) {
      i64 part = operation(static_cast<i64>(left(a >> shift)), static_cast<i64>(right(b >> shift)));
      if (saturate) part = std::clamp(part, is_signed ? -most - 1 : 0, most);
      result += accumulate ? part : (part & low_bits(bits)) << shift;
    }
    return result;
  });
}

}  // namespace

void add_video_opcodes(Opcodes& opcodes) {
  for (const char* name : {"vadd2", "vadd4", "vsub2", "vsub4", "vavrg2", "vavrg4", "vabsdiff2", "vabsdiff4",
                           "vmin2", "vmin4", "vmax2", "vmax4", "vset2", "vset4"}) {
    opcodes[name] = video;
  }
}

}  // namespace kiln::sim
