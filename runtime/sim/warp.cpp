#include "runtime/sim/warp.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>

#include "runtime/sim/access.h"
#include "runtime/sim/machine.h"
#include "runtime/sim/report.h"

namespace kiln::sim {
namespace {

constexpr u32 polls_before_yielding = 8;
constexpr u32 last_pc = ~u32{0};

}  // namespace

Warp::Warp(Cta& owner, u32 number)
    : cta(owner),
      cluster(owner.cluster),
      launch(cluster.launch),
      index(number),
      live(static_cast<Mask>(
          low_bits(std::min<int>(warp_size, static_cast<int>(launch.threads_per_cta - number * warp_size))))),
      index_in_cluster_(owner.rank * launch.warps_per_cta + number),
      constants_(launch.program.constants.data()),
      local_(std::size_t{launch.program.local_bytes} * warp_size),
      strands_{{.lanes = live}},
      views_{{.lanes = all_lanes}} {
  if (launch.spare_register_files.empty()) {
    registers_.resize(launch.program.registers);
  } else {
    registers_ = std::move(launch.spare_register_files.back());
    launch.spare_register_files.pop_back();
  }
  for (const Preset& preset : launch.program.presets) {
    for (int lane = 0; lane < warp_size; ++lane) registers_[preset.row][lane] = preset.value(*this, lane);
  }
}

// Strands that have met merge. Of the rest, the one that is furthest behind runs, so that they meet again.
bool Warp::select_strand() {
  for (std::size_t i = 0; i < strands_.size(); ++i) {
    for (std::size_t j = strands_.size(); --j > i;) {
      if (strands_[i].pc != strands_[j].pc) continue;
      strands_[i].lanes |= strands_[j].lanes;
      strands_[i].blocked = false;
      strands_[i].defer_to = std::max(strands_[i].defer_to, strands_[j].defer_to);
      strands_.erase(strands_.begin() + static_cast<std::ptrdiff_t>(j));
    }
  }
  const auto rank = [](const Strand& s) { return std::max(s.pc, s.defer_to); };
  const Strand* best = nullptr;
  for (const Strand& candidate : strands_) {
    if (candidate.blocked && candidate.blocked_at == cluster.changes) continue;
    if (best == nullptr || rank(candidate) < rank(*best)) best = &candidate;
  }
  if (best == nullptr) return false;
  current_ = static_cast<std::size_t>(best - strands_.data());
  if (best->defer_to == last_pc) {
    // Every strand that can run has had its turn. Start a new round, with this one last.
    for (Strand& other : strands_) other.defer_to = 0;
  }
  strand().blocked = false;
  strand().defer_to = 0;
  return true;
}

bool Warp::can_run() const {
  return std::ranges::any_of(strands_,
                             [&](const Strand& s) { return !s.blocked || s.blocked_at != cluster.changes; });
}

Warp::Outcome Warp::run(u32 budget) {
  const Instruction* code = launch.program.code.data();
  const bool checks = launch.options.checks;
  TrafficMeter* const meter = launch.meter.get();
  u32 steps = 0;
  Flow flow = Flow::next;
  while (steps < budget && flow != Flow::polling && select_strand()) {
    u32 meeting = last_pc;
    for (const Strand& other : strands_) {
      if (other.pc > strand().pc) meeting = std::min(meeting, other.pc);
    }
    do {
      pc = strand().pc;
      const Instruction& instruction = code[pc];
      const Mask lanes = instruction.guard ? strand().lanes & test(*instruction.guard) : strand().lanes;
      flow = Flow::next;
      if (lanes != 0) {
        if (instruction.watched && checks) check_wgmma_registers(*this);
        flow = instruction.run(*this, lanes);
        if (meter != nullptr) meter->settle(pc);
      }
      if (flow == Flow::next || flow == Flow::polling) ++strand().pc;
      if (flow != Flow::blocked) {
        ++steps;
        ++cluster.steps;
      }
    } while (flow == Flow::next && steps < budget && pc + 1 != meeting);
  }
  if (flow == Flow::polling) {
    // The lanes that it waits for may be in this very warp.
    strand().defer_to = last_pc;
    return Outcome::polling;
  }
  if (steps == 0) return Outcome::idle;
  return steps < budget ? Outcome::stopped : Outcome::preempted;
}

Mask Warp::test(Predicate predicate) const {
  const Lanes& values = read(predicate.row);
  Mask mask = 0;
  for (int lane = 0; lane < warp_size; ++lane) mask |= static_cast<Mask>(values[lane] & 1) << lane;
  return predicate.negated ? ~mask : mask;
}

void Warp::fill(Row row, Mask lanes, u64 value) {
  for (const int lane : LanesOf(lanes)) registers_[row][lane] = value;
}

u64 Warp::uniform(Row row, Mask lanes, int bits) {
  const Lanes& values = read(row);
  const u64 value = values[first_lane(lanes)] & low_bits(bits);
  for (const int lane : LanesOf(lanes)) {
    if ((values[lane] & low_bits(bits)) == value) continue;
    fault(lane,
          fmt::format("divergent operand: the whole warp must pass one value, but passes {:#x} and {:#x}",
                      value, values[lane] & low_bits(bits)));
  }
  return value;
}

std::span<std::byte> Warp::local_memory(int lane) {
  const std::size_t bytes = launch.program.local_bytes;
  return std::span(local_).subspan(bytes * lane, bytes);
}

void Warp::move(Mask lanes, u32 target) {
  // Lanes that go round a loop let those still inside it catch up, as hardware reconverges them.
  const u32 defer_to = target <= pc ? pc + 1 : 0;
  if (lanes == strand().lanes) {
    strand().pc = target;
    strand().defer_to = defer_to;
    return;
  }
  strand().lanes &= ~lanes;
  strands_.push_back(
      {.pc = target, .lanes = lanes, .defer_to = defer_to, .failed_wait = strand().failed_wait});
}

Flow Warp::jump(Mask lanes, u32 target) {
  strand().pc = pc + 1;
  move(lanes, target);
  return Flow::moved;
}

Flow Warp::jump(Mask lanes, const Lanes& targets) {
  strand().pc = pc + 1;
  while (lanes != 0) {
    const u64 target = targets[first_lane(lanes)];
    Mask same = 0;
    for (const int lane : LanesOf(lanes)) same |= static_cast<Mask>(targets[lane] == target) << lane;
    move(same, static_cast<u32>(target));
    lanes &= ~same;
  }
  return Flow::moved;
}

Flow Warp::exit(Mask lanes) {
  for (const View& view : views_) {
    if ((view.lanes & lanes) != 0) cta.known_at_exit.join(view.known);
  }
  live &= ~lanes;
  cluster.live_threads -= std::popcount(lanes);
  if (at_cluster_barrier && !at_cluster_barrier->complete) {
    at_cluster_barrier->arrived -= std::popcount(lanes & cluster_arrived);
  }
  cluster_arrived &= ~lanes;
  strand().lanes &= ~lanes;
  strand().pc = pc + 1;
  if (strand().lanes == 0) strands_.erase(strands_.begin() + static_cast<std::ptrdiff_t>(current_));
  if (live == 0) {
    launch.spare_register_files.push_back(std::move(registers_));
    if (--cta.live_warps == 0) {
      check_exit(*this);
      for (const std::byte* flag : cta.flags) launch.signals.erase(flag);
    }
  }
  cluster.settle_barriers(cta);
  made_progress();
  return Flow::moved;
}

Flow Warp::block(std::function<std::string()> awaited) {
  strand().blocked = true;
  strand().blocked_at = cluster.changes;
  strand().awaited = std::move(awaited);
  return Flow::blocked;
}

bool Warp::converged(Mask members) { return met(Rendezvous::none, members); }

bool Warp::met(Rendezvous kind, Mask members) {
  Mask missing = members & live & ~strand().lanes;
  if (kind != Rendezvous::none) {
    for (const Strand& other : strands_) {
      if (other.blocked && launch.program.code[other.pc].rendezvous == kind) missing &= ~other.lanes;
    }
  }
  if (missing == 0) return true;
  block([missing] { return fmt::format("lanes {:#x} of the same warp to reach this instruction", missing); });
  return false;
}

Flow Warp::leave(Mask members) {
  for (Strand& other : strands_) {
    if ((other.lanes & members) == 0) continue;
    ++other.pc;
    other.blocked = false;
  }
  return Flow::moved;
}

Flow Warp::poll(u64 address) {
  if (std::ranges::find(polled_, address) == polled_.end()) {
    std::shift_right(polled_.begin(), polled_.end(), 1);
    polled_[0] = address;
    polls_ = 0;
  }
  return ++polls_ % polls_before_yielding == 0 ? Flow::polling : Flow::next;
}

void Warp::made_progress() {
  ++launch.progress;
  polls_ = 0;
  if (current_ < strands_.size()) strand().failed_wait = 0;
}

const Warp::View& Warp::view_of(int lane) const {
  return *std::ranges::find_if(views_, [lane](const View& view) { return (view.lanes >> lane & 1) != 0; });
}

void Warp::add_own_past(Knowledge& known, Mask lanes) const {
  std::array<Tick, slots> ticks{Tick{joint_slot(), time}};
  std::size_t count = 1;
  for (const int lane : LanesOf(lanes)) ticks[count++] = {first_slot() + lane, time};
  known.advance(cluster.index, std::span(ticks).first(count));
}

Knowledge Warp::release(Mask lanes) {
  Knowledge known;
  if (!launch.options.checks) return known;
  for (const View& view : views_) {
    if ((view.lanes & lanes) != 0) known.join(view.known);
  }
  add_own_past(known, lanes);
  ++time;
  return known;
}

Knowledge Warp::release_relaxed(Mask lanes) {
  Knowledge known = release(lanes);
  known.visible = {};
  if (!has_fenced()) return known;
  for (const int lane : LanesOf(lanes)) known.visible.join(fences_[lane].released_in_cluster.visible);
  return known;
}

void Warp::update(Mask lanes, const std::function<void(View&)>& change) {
  if (!launch.options.checks) return;
  for (std::size_t i = views_.size(); i-- > 0;) {
    const Mask inside = views_[i].lanes & lanes;
    if (inside == 0) continue;
    if (inside != views_[i].lanes) views_.push_back({views_[i].lanes & ~lanes, views_[i].known});
    views_[i].lanes = inside;
    change(views_[i]);
  }
  const auto same = [](const Knowledge& a, const Knowledge& b) {
    return a.finished.is(b.finished) && a.visible.is(b.visible) && a.shared_proxy.is(b.shared_proxy) &&
           a.global_proxy.is(b.global_proxy) && a.tensor_fenced.is(b.tensor_fenced);
  };
  for (std::size_t i = views_.size(); --i > 0;) {
    if (!same(views_[i].known, views_[i - 1].known)) continue;
    views_[i - 1].lanes |= views_[i].lanes;
    views_.erase(views_.begin() + static_cast<std::ptrdiff_t>(i));
  }
}

void Warp::acquire(Mask lanes, const Knowledge& news) {
  update(lanes, [&](View& view) { view.known.join(news); });
}

void Warp::learn(Mask lanes, std::span<const Tick> ticks) {
  update(lanes, [&](View& view) { view.known.advance(cluster.index, ticks); });
}

void Warp::fence_proxy(Mask lanes, bool shared, bool global) {
  update(lanes, [&](View& view) {
    Knowledge past = view.known;
    add_own_past(past, view.lanes);
    if (shared) view.known.shared_proxy.join(past.finished);
    if (global) view.known.global_proxy.join(past.finished);
  });
  ++time;
}

Warp::Fences& Warp::fences(int lane) {
  fences_.resize(warp_size);
  return fences_[lane];
}

LaneQueues& Warp::queues(std::unique_ptr<LaneQueues>& which, u32 slots_per_lane) {
  if (!which) which = std::make_unique<LaneQueues>(LaneQueues{cluster.new_slots(slots_per_lane * warp_size)});
  return *which;
}

void Warp::fault(int lane, std::string_view headline, std::string_view details) {
  throw_hazard(launch, pc, headline,
               describe_access(launch, "at", Access(*this, lane, 0).stamp).append(details));
}

void Warp::complain(bool often_omitted, std::string_view headline, std::string_view details) {
  if (!often_omitted || !launch.options.foreign) throw_hazard(launch, pc, headline, details);
  launch.warned.insert(pc);
  // Unrolled code repeats one omission many times, so only the first of each kind is worth reading.
  if (!launch.warned_kinds.emplace(headline.substr(0, headline.find(" stands "))).second) return;
  const std::string text = compose_report(launch, pc, fmt::format("warning: {}", headline), details);
  if (launch.options.warn) {
    launch.options.warn(text);
  } else {
    fmt::print(stderr, "{}\n", text);
  }
}

bool Warp::has_warned() const { return launch.warned.contains(pc); }

}  // namespace kiln::sim
