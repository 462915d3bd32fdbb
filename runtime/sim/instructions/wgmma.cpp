// wgmma. Each warp computes its 16 rows as it issues them; the operation is over only when all four warps
// have issued it and one has waited.
#include <fmt/core.h>

#include "runtime/sim/instructions/lanewise.h"
#include "runtime/sim/instructions/tensor_core.h"
#include "runtime/sim/machine.h"
#include "runtime/sim/report.h"

namespace kiln::sim {
namespace {

constexpr u32 group_warps = 4;

struct Wgmma {
  u32 n = 0;
  u32 k = 0;
  Type d_type, a_type, b_type;
  std::vector<Row> accumulator;
  std::vector<Row> a_fragment;  ///< Empty if A is in shared memory.
  Row a_descriptor = 0;
  Row b_descriptor = 0;
  Predicate keep;
  float sign = 1;
  Major a_major = Major::k;
  Major b_major = Major::k;
  bool saturate = false;
};

u32 warpgroup_slot(Warp& warp) {
  const u32 group = warp.index / group_warps;
  if ((group + 1) * group_warps > warp.launch.warps_per_cta) {
    warp.fault(0, "divergent warp: wgmma needs a whole warpgroup of 128 threads");
  }
  const auto [entry, added] = warp.cta.warpgroup_slots.emplace(group, 0);
  if (added) entry->second = warp.cluster.new_slots(1);
  return entry->second;
}

MatrixDescriptor descriptor_in(Warp& warp, Row row, char operand) {
  const u64 bits = warp.uniform(row, all_lanes, 64);
  MatrixDescriptor matrix = MatrixDescriptor::from_wgmma(bits);
  if (!matrix.error.empty()) {
    warp.fault(0, fmt::format("bad descriptor: {:#018x} for {}: {}", bits, operand, matrix.error));
  }
  return matrix;
}

// Compilers move register writes past the fence and ptxas moves them back, so one fence anywhere in the group
// does.
void claim_registers(Warp& warp, const std::vector<Row>& rows, bool accumulator) {
  WgmmaState& state = warp.wgmma;
  state.registers.resize(warp.launch.program.registers);
  for (const Row row : rows) {
    if (row >= constant_row) continue;
    WgmmaState::Register& entry = state.registers[row];
    if (state.fences == 0 || (entry.written_at == state.fences + 1 && !state.fenced_since_commit)) {
      warp.fault(
          0,
          "missing wgmma fence: no `wgmma.fence` stands between the last write of a register and this wgmma");
    }
    if (!accumulator && entry.accumulator && entry.busy_until > state.finished) {
      warp.fault(0, "accumulator in flight: a wgmma reads as A the result of one that has not been awaited",
                 "\n  that wgmma:" + describe_site(warp.launch.program, entry.pc));
    }
    entry = {.busy_until = state.queue.issued, .pc = warp.pc, .accumulator = accumulator};
  }
}

void issue(Warp& warp, const Wgmma& mma) {
  const Tick done{warpgroup_slot(warp), ++warp.wgmma.queue.issued};
  if (warp.launch.options.checks) {
    claim_registers(warp, mma.a_fragment, false);
    claim_registers(warp, mma.accumulator, true);
  }
  // The last lane is the least likely to know more than the others.
  Access access(warp, warp_size - 1, Stamp::async_proxy, done);
  Product& product = Product::start(16, mma.n, mma.k);
  if (mma.a_fragment.empty()) {
    product.read_a(access, warp.cta, descriptor_in(warp, mma.a_descriptor, 'A'), mma.a_major, mma.a_type,
                   warp.index % group_warps * 16, 16, 0);
  } else {
    product.read_a(warp, mma.a_fragment, mma.a_type);
  }
  product.read_b(access, warp.cta, descriptor_in(warp, mma.b_descriptor, 'B'), mma.b_major, mma.b_type, mma.n,
                 0);
  product.multiply(mma.sign);
  product.accumulate(warp, mma.accumulator, mma.d_type, mma.accumulator, mma.d_type, warp.test(mma.keep),
                     mma.saturate);
  ++warp.cluster.changes;
}

float scale(Decoder& d) {
  const auto value = static_cast<i64>(d.immediate());
  if (value != 1 && value != -1) d.refuse("an operand's scale must be 1 or -1");
  return static_cast<float>(value);
}

Major major(Decoder& d) {
  const u64 value = d.immediate();
  if (value > 1) d.refuse("an operand's transpose flag must be 0 or 1");
  return static_cast<Major>(value);
}

void multiply(Decoder& d) {
  const auto [m, n, k] = parse_shape(d.take_numbered("m"));
  Wgmma mma{.n = n,
            .k = k,
            .d_type = d.type(),
            .a_type = d.type(),
            .b_type = d.type(),
            .saturate = d.take("satfinite")};
  if (m != 64 || n == 0 || n > 256 || n % 8 != 0 || k > 32 || k * mma.a_type.bytes() != 32 ||
      !can_multiply(mma.a_type, mma.b_type, mma.d_type)) {
    d.unsupported();
  }
  mma.accumulator = d.destinations(n * mma.d_type.bits / 64);
  if (d.peek().kind == Operand::list) {
    mma.a_fragment = d.sources(4);
    d.claim(mma.a_fragment);
  } else {
    mma.a_descriptor = d.source(types::b64);
  }
  mma.b_descriptor = d.source(types::b64);
  mma.keep = d.predicate();
  if (mma.a_type.is_float()) {
    mma.sign = scale(d);
    mma.sign *= scale(d);
  }
  if (mma.a_type.bits == 16) {
    if (mma.a_fragment.empty()) mma.a_major = major(d);
    mma.b_major = major(d);
  }
  whole_warp(d, [mma](Warp& warp) {
    issue(warp, mma);
    return Flow::next;
  });
}

void wait(Decoder& d) {
  whole_warp(d, [pending = d.immediate()](Warp& warp) {
    const Tick done{warpgroup_slot(warp), warp.wgmma.queue.finished(pending)};
    for (u32 i = 0; i < group_warps; ++i) {
      const Warp& sibling = warp.cluster.warp(warp.cta.rank, warp.index / group_warps * group_warps + i);
      if (sibling.wgmma.queue.issued >= done.time) continue;
      return warp.block([&sibling] { return fmt::format("warp {} to issue the same wgmma", sibling.index); });
    }
    warp.wgmma.finished = std::max(warp.wgmma.finished, done.time);
    warp.learn(all_lanes, {&done, 1});
    return Flow::next;
  });
}

void fence(Decoder& d) {
  whole_warp(d, [](Warp& warp) {
    ++warp.wgmma.fences;
    warp.wgmma.fenced_since_commit = true;
    return Flow::next;
  });
}

void commit(Decoder& d) {
  whole_warp(d, [](Warp& warp) {
    warp.wgmma.queue.commit();
    warp.wgmma.fenced_since_commit = false;
    return Flow::next;
  });
}

}  // namespace

void check_wgmma_registers(Warp& warp) {
  const Program& program = warp.launch.program;
  const Origin& origin = program.origins[warp.pc];
  WgmmaState& state = warp.wgmma;
  state.registers.resize(program.registers);
  const auto require_idle = [&](Row row, std::string_view verb) {
    const WgmmaState::Register& entry = state.registers[row];
    if (entry.busy_until <= state.finished) return;
    warp.fault(first_lane(warp.strand().lanes),
               fmt::format("accumulator in flight: an instruction {} {} of a wgmma that has not been awaited",
                           verb, entry.accumulator ? "the accumulator" : "the A fragment"),
               "\n  that wgmma:" + describe_site(program, entry.pc));
  };
  // A copy between virtual registers is no access: ptxas gives both the same register.
  const bool moves =
      origin.opcode.starts_with("mov.") && origin.writes.size() == 1 && origin.reads.size() <= 1;
  if (moves && !origin.reads.empty() && state.registers[origin.reads[0]].busy_until > state.finished) {
    state.registers[origin.writes[0]] = state.registers[origin.reads[0]];
    return;
  }
  for (const Row row : origin.reads) {
    if (state.registers[row].accumulator) require_idle(row, "reads");
  }
  for (const Row row : origin.writes) {
    if (!moves || state.registers[row].accumulator) require_idle(row, "writes");
    u32 written_at = state.fences + 1;
    if (moves) written_at = origin.reads.empty() ? 0 : state.registers[origin.reads[0]].written_at;
    state.registers[row] = {.written_at = written_at};
  }
}

void add_wgmma_opcodes(Opcodes& opcodes) {
  opcodes["wgmma.mma_async.sync.aligned"] = multiply;
  opcodes["wgmma.wait_group.sync.aligned"] = wait;
  opcodes["wgmma.fence.sync.aligned"] = fence;
  opcodes["wgmma.commit_group.sync.aligned"] = commit;
}

}  // namespace kiln::sim
