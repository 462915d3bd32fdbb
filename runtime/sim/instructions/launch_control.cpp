// Cluster launch control: a running cluster takes over the work of one that has not started.
#include <cstring>

#include "runtime/sim/instructions/lanewise.h"
#include "runtime/sim/instructions/mbarrier.h"
#include "runtime/sim/report.h"

namespace kiln::sim {
namespace {

// The response is opaque. Here it is the first CTA's x, y and z and a verdict, all scrambled so that a kernel
// which reads the words itself goes wrong.
constexpr u32 scramble = 0xA5C3'0000;
constexpr u32 granted = 0x6B1;
constexpr u32 refused = 0x6B2;

void request(Warp& warp, int lane, const Address& response, const Address& barrier, bool multicast) {
  if (const auto& failure = warp.cta.saw_failed_cancel) {
    warp.fault(lane, "launch-control misuse: a CTA requests another cluster after it has seen a request fail",
               describe_access(warp.launch, "saw the failure", *failure));
  }
  const Place slot = locate(warp, lane, response, {16, 16, true});
  const Place signal = locate(warp, lane, barrier, mbarrier_extent);
  if (slot.cta != &warp.cta || signal.cta != &warp.cta) {
    warp.fault(lane,
               "launch-control misuse: the response and its mbarrier must be in the CTA's shared memory");
  }
  const auto cancelled = warp.launch.cancel_cluster();
  const auto id =
      cancelled ? warp.launch.cta_id(*cancelled, 0) : std::array<u32, 3>{scramble, scramble, scramble};
  std::array<u32, 4> words{id[0], id[1], id[2], cancelled ? granted : refused};
  for (u32& word : words) word ^= scramble;
  const auto ranks = multicast ? static_cast<Mask>(low_bits(static_cast<int>(warp.cluster.ctas.size())))
                               : Mask{1} << warp.cta.rank;
  for (const u32 rank : LanesOf(ranks)) {
    const Place target = locate_in(warp, lane, rank, slot.address, {16, 16, true});
    Mbarrier& heard = mbarrier_at(warp, lane, locate_in(warp, lane, rank, signal.address, mbarrier_extent));
    Access write(warp, lane, Stamp::write | Stamp::async_proxy,
                 complete_later(warp, lane, heard, sizeof words));
    write.touch(target, sizeof words);
    std::memcpy(target.data, words.data(), sizeof words);
  }
}

void try_cancel(Decoder& d) {
  for (const char* modifier : {"async", "mbarrier::complete_tx::bytes", "b128"}) d.require({modifier});
  const bool multicast = d.take("multicast::cluster::all");
  const Space space = d.space();
  const Address response = d.address(space);
  const Address barrier = d.address(space);
  d.instruction.run = [=](Warp& warp, Mask lanes) {
    for (const int lane : LanesOf(lanes)) request(warp, lane, response, barrier, multicast);
    return Flow::next;
  };
}

void query(Decoder& d) {
  const std::string_view what = d.require(
      {"is_canceled", "get_first_ctaid", "get_first_ctaid::x", "get_first_ctaid::y", "get_first_ctaid::z"});
  const bool verdict = what == "is_canceled";
  const bool whole = what == "get_first_ctaid";
  if (whole) d.require({"v4"});
  d.require({verdict ? "pred" : "b32"});
  d.require({"b128"});
  const std::vector<Row> results = d.destinations(whole ? 4 : 1);
  const std::vector<Row> response = d.sources(2, types::b64);
  const std::size_t first = verdict || whole ? 0 : what.back() - 'x';
  d.instruction.run = [=](Warp& warp, Mask lanes) {
    for (const int lane : LanesOf(lanes)) {
      auto words = std::bit_cast<std::array<u32, 4>>(
          std::array{warp.read(response[0])[lane], warp.read(response[1])[lane]});
      for (u32& word : words) word ^= scramble;
      if (words[3] != granted && words[3] != refused) {
        warp.fault(lane, "launch-control misuse: these 16 bytes are not the response to a request");
      }
      if (verdict) {
        if (words[3] == refused) warp.cta.saw_failed_cancel = Access(warp, lane, 0).stamp;
        words[0] = words[3] == granted ? 1 : 0;
      }
      for (std::size_t i = 0; i < results.size(); ++i) warp.write(results[i])[lane] = words[first + i];
    }
    return Flow::next;
  };
}

}  // namespace

void add_launch_control_opcodes(Opcodes& opcodes) {
  opcodes["clusterlaunchcontrol.try_cancel"] = try_cancel;
  opcodes["clusterlaunchcontrol.query_cancel"] = query;
}

}  // namespace kiln::sim
