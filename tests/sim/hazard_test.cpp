// Each check on a small kernel. `<good|broken>` in a kernel's text gives its two versions.
#include <regex>

#include "tests/catch.h"
#include "tests/sim/harness.h"

namespace kiln::test {
namespace {

constexpr std::string_view declarations = ".shared .align 128 .b8 tile[1024]; .shared .b64 bar;";
/// `%r1` is the thread's word of `tile`, `%r2` the CTA, `%p1` true in thread 0 and `%p2` true in CTA 0.
constexpr std::string_view prelude =
    "mad.lo.u32 %r1, %t, 4, tile; mov.u32 %r2, %ctaid.x; setp.eq.u32 %p1, %t, 0; setp.eq.u32 %p2, %r2, 0;";

LaunchShape shape_of(std::uint32_t threads, std::uint32_t ctas = 1, std::uint32_t cluster = 1) {
  return {{ctas, 1, 1}, {threads, 1, 1}, {cluster, 1, 1}};
}

std::string report_of(const std::string& body, const LaunchShape& shape, const SimulatorOptions& options) {
  const auto device = make_simulator(options);
  const Buffer out(*device, std::vector<int>(256));
  MemoryRange input = out.range("input", false);
  MemoryRange output = out.range("out", true);
  input.begin = static_cast<char*>(out.data()) + 768;
  input.bytes = 256;
  output.bytes = 512;
  const Binary binary = ptx_kernel(std::string(prelude) + body, declarations);
  return thrown<HazardError>([&] { Arguments().add(output).allow(input).launch(*device, binary, shape); });
}

void check_pair(const std::string& symptom, const LaunchShape& shape, const std::string& text, int sms = 132,
                std::uint64_t max_steps = 200'000) {
  const std::regex choice("<([^|>]*)\\|([^>]*)>");
  for (const std::uint64_t seed : {0, 1, 2}) {
    SimulatorOptions options{.seed = seed, .max_steps = max_steps};
    options.device.sms = sms;
    const std::string report = report_of(std::regex_replace(text, choice, "$2"), shape, options);
    CAPTURE(text, seed, report);
    CHECK(report_of(std::regex_replace(text, choice, "$1"), shape, options) == "");
    CHECK(contains(report, symptom));
  }
}

TEST_CASE("an access outside its memory is reported with the place") {
  check_pair("out-of-bounds access: a write of 4 bytes at byte 512 of `out`", shape_of(1),
             "st.global.u32 [%out+<508|512>], 1;");
  check_pair("at byte -4 of `out`", shape_of(1), "ld.u32 %r0, [%out+<0|-4>];");
  check_pair("write to an input", shape_of(1),
             "<ld.global.u32 %r0, [%out+768]|st.global.u32 [%out+768], 0>;");
  check_pair("at shared address 0x800", shape_of(1), "st.shared.u32 [tile+<1020|1024>], 1;");
  check_pair("of local memory", shape_of(1), ".local .b32 x[2]; st.local.u32 [x+<4|8>], 1;");
  check_pair("rank 2, in a cluster of 2", shape_of(1, 2, 2),
             "barrier.cluster.arrive; barrier.cluster.wait; mapa.shared::cluster.u32 %r3, %r1, <1|2>;"
             "@%p2 st.shared::cluster.u32 [%r3], 1; barrier.cluster.arrive; barrier.cluster.wait;");
}

TEST_CASE("a misaligned access is reported") {
  check_pair("misaligned access", shape_of(1), "ld.global.v4.u32 {%r4, %r5, %r6, %r7}, [%out+<16|8>];");
  check_pair("misaligned access", shape_of(1), "cp.async.ca.shared.global [tile+<8|4>], [%out], 8;");
}

TEST_CASE("a read of unwritten shared memory is reported, to the byte") {
  check_pair("nothing has written shared address 0x403", shape_of(1),
             "st.shared.u16 [tile], 1; st.shared.<u16|u8> [tile+2], 1; ld.shared.u32 %r0, [tile];");
  check_pair("read of unwritten", shape_of(1), "<st.shared.u32 [tile], 0;|> red.shared.add.u32 [tile], 1;");
}

TEST_CASE("the CTA that takes the last ticket may read the parts and reset the counter") {
  check_pair("race in global memory: a read", shape_of(1, 12),
             "mad.wide.u32 %d1, %r2, 4, %out; st.global.u32 [%d1+4], 1; <membar.gl;|>"
             "atom.global.inc.u32 %r3, [%out], 12; setp.ne.u32 %p3, %r3, 11; @%p3 ret;"
             "ld.global.u32 %r4, [%out+4]; ld.global.u32 %r4, [%out+48]; st.global.u32 [%out], 0;");
  // Whoever took another ticket, or never looked at it, knows nothing of the rest.
  check_pair(
      "race in global memory", shape_of(64),
      "atom.global.inc.u32 %r3, [%out], 64; setp.eq.u32 %p3, %r3, <63|62>; @%p3 st.global.u32 [%out], 0;");
  check_pair(
      "race in global memory", shape_of(32),
      "atom.global.inc.u32 %r3, [%out], 64; setp.eq.u32 %p3, <%r3|%t>, 31; @%p3 st.global.u32 [%out], 0;");
  check_pair("race in global memory", shape_of(1, 3),
             "@!%p2 red.global.add.u32 [%out], 1; @!%p2 ret;"
             "<spin: ld.volatile.global.u32 %r3, [%out]; setp.lt.u32 %p3, %r3, 2; @%p3 bra spin;|> "
             "st.global.u32 [%out], 0;");
}

TEST_CASE("a race names the other thread and its instruction, and never one thread twice") {
  const std::string filled = "@%p1 st.shared.u32 [tile], 1; bar.sync 0;";
  const std::string write = "@%p1 st.shared.u32 [tile], 2;";
  std::string report = report_of(filled + "ld.shared.u32 %r0, [tile];" + write, shape_of(32), {});
  CHECK(contains(report, "this write: thread 0 of"));
  CHECK(contains(report, "earlier read: thread 1 of"));
  report = report_of(
      filled + "setp.eq.u32 %p3, %t, 9; @%p1 ld.shared.u32 %r0, [tile]; @%p3 ld.shared.s32 %r0, [tile];" +
          write,
      shape_of(32), {});
  CHECK(contains(report, "earlier read: thread 9 of"));
  CHECK(contains(report, "ld.shared.s32"));
  report =
      report_of("cp.async.ca.shared.global [tile], [%out], 4; ld.shared.u32 %r0, [tile];", shape_of(1), {});
  CHECK(contains(report, "earlier write: asynchronous work that it started itself"));
}

TEST_CASE("races in shared memory are found between warps and between lanes") {
  const std::string neighbour = "xor.b32 %r3, %r1, 4; ld.shared.u32 %r0, [%r3];";
  check_pair("race in shared memory", shape_of(32),
             "st.shared.u32 [%r1], %t; <bar.warp.sync -1;|>" + neighbour);
  check_pair("race in shared memory", shape_of(32),
             "st.shared.u8 [%r1], 0; add.u32 %r3, %t, tile; <bar.sync 0;|> st.shared.u8 [%r3], 1;");
  check_pair("race in shared memory", shape_of(64),
             "st.shared.u32 [%r1], 0; bar.sync 0; ld.shared.u32 %r0, [tile]; <bar.sync 0|bar.warp.sync -1>; "
             "st.shared.u32 [%r1], 1;");
  check_pair("race in shared memory", shape_of(64), "st.shared.u32 [tile], <7|%t>;");
}

TEST_CASE("a named barrier orders those who arrive before those who wait, and not the reverse") {
  check_pair(
      "race in shared memory", shape_of(64),
      "@%p1 st.shared.u32 [tile], 0; bar.sync 0; setp.<lt|ge>.u32 %p0, %t, 32; @%p1 st.shared.u32 [tile], 1;"
      "@%p0 bar.arrive 1, 64; @!%p0 bar.sync 1, 64; setp.eq.u32 %p0, %t, 32; @%p0 ld.shared.u32 %r0, "
      "[tile];");
}

TEST_CASE("the last CTA to arrive may read every partial sum only if each was fenced") {
  const auto stream_k = [](const std::string& arrive) {
    return "mad.lo.u32 %r3, %r2, 32, %t; mad.wide.u32 %d0, %r3, 4, %out; st.global.u32 [%d0], %r3; bar.sync "
           "0;"
           "@!%p1 bra all;" +
           arrive +
           "st.shared.u32 [tile], %r4; all: bar.sync 0; ld.shared.u32 %r4, [tile]; setp.ne.u32 %p0, %r4, 2; "
           "@%p0 ret;"
           "mad.wide.u32 %d0, %t, 4, %out; ld.global.u32 %r0, [%d0]; ld.global.u32 %r0, [%d0+128];"
           "ld.global.u32 %r0, [%d0+256];";
  };
  for (const char* arrive : {"<fence.acq_rel.gpu;|> atom.global.inc.u32 %r4, [%out+400], 2;",
                             "fence.acq_rel.<gpu|cta>; atom.global.inc.u32 %r4, [%out+400], 2;",
                             "atom.<acq_rel|relaxed>.gpu.global.inc.u32 %r4, [%out+400], 2;"}) {
    check_pair("race in global memory", shape_of(32, 3), stream_k(arrive));
    check_pair("race in global memory", shape_of(32, 3), stream_k(arrive), 1);
  }
}

TEST_CASE("two CTAs may add to one word, but not store to it") {
  check_pair("race in global memory", shape_of(1, 2), "<red.global.add|st.global>.u32 [%out], 1;");
}

TEST_CASE("a relaxed cluster barrier publishes only what a fence has released") {
  check_pair("after its initialization", shape_of(1, 2, 2),
             "mbarrier.init.shared.b64 [bar], 1; <fence.mbarrier_init.release.cluster;|> "
             "barrier.cluster.arrive.relaxed;"
             "barrier.cluster.wait; xor.b32 %r3, %r2, 1; mapa.shared::cluster.u32 %r3, bar, %r3;"
             "mbarrier.arrive.shared::cluster.b64 _, [%r3];"
             "spin: mbarrier.try_wait.parity.shared.b64 %p0, [bar], 0; @!%p0 bra spin;");
}

TEST_CASE("a proxy fence counts on either side of the barrier, but not before the write") {
  const std::string copy =
      "@!%p1 ret; cp.async.bulk.global.shared::cta.bulk_group [%out], [tile], 256; "
      "cp.async.bulk.commit_group;"
      "cp.async.bulk.wait_group.read 0;";
  check_pair("missing proxy fence", shape_of(64),
             "<|fence.proxy.async;> st.shared.u32 [%r1], 1; <fence.proxy.async;|> bar.sync 0;" + copy);
  check_pair("missing proxy fence", shape_of(64),
             "st.shared.u32 [%r1], 1; bar.sync 0; @%p1 fence.proxy.async.<shared::cta|global>;" + copy);
}

TEST_CASE("a bulk store's target may be read after the full wait, but not after the wait for its source") {
  check_pair("race in global memory", shape_of(1),
             "st.shared.v2.u64 [tile], {1, 2}; fence.proxy.async; "
             "cp.async.bulk.global.shared::cta.bulk_group [%out], [tile], 16;"
             "cp.async.bulk.commit_group; cp.async.bulk.wait_group<|.read> 0; ld.global.u32 %r0, [%out];");
}

TEST_CASE("cp.async can signal an mbarrier in place of a group") {
  check_pair(
      "asynchronous write", shape_of(32),
      "@%p1 mbarrier.init.shared.b64 [bar], 32; bar.sync 0; cp.async.ca.shared.global [%r1], [%out], 4;"
      "<cp.async.mbarrier.arrive.noinc.shared.b64|mbarrier.arrive.shared.b64 _,> [bar];"
      "spin: mbarrier.test_wait.parity.shared.b64 %p0, [bar], 0; @!%p0 bra spin; ld.shared.u32 %r0, "
      "[tile+8];");
}

TEST_CASE("a deadlock says who waits for what") {
  check_pair("waiting for barrier 1, at which 64 of 96 threads have arrived", shape_of(64),
             "bar.sync 1, <64|96>;");
  check_pair("which lacks 1 of 2 arrivals and 0 bytes", shape_of(1),
             "mbarrier.init.shared.b64 [bar], <1|2>; mbarrier.arrive.shared.b64 _, [bar];"
             "spin: mbarrier.try_wait.parity.shared.b64 %p0, [bar], 0; @!%p0 bra spin;");
  check_pair("lanes 0x1 of the same warp", shape_of(32),
             "@%p1 bra skip; bar.warp.sync <-2|-1>; skip: bar.sync 0;");
}

TEST_CASE("a CTA may wait for another only if that one has an SM") {
  const std::string text =
      "setp.eq.u32 %p0, %r2, <5|6>; @%p0 st.relaxed.gpu.global.u32 [%out], 1;"
      "spin: ld.acquire.gpu.global.u32 %r0, [%out]; setp.eq.u32 %p0, %r0, 0; @%p0 bra spin;";
  check_pair("deadlock: no warp can go on, and 1 of the 7 clusters cannot start", shape_of(1, 7), text, 6);
}

TEST_CASE("a loop over many flags does not keep the CTA that sets them from starting") {
  check_pair("step limit", shape_of(1, 5),
             "setp.eq.u32 %p0, %r2, <4|5>; @%p0 st.volatile.global.u32 [%out], 1; mov.b32 %r3, 0;"
             "spin: add.u32 %r3, %r3, 4; and.b32 %r3, %r3, 31; mad.wide.u32 %d0, %r3, 1, %out;"
             "ld.volatile.global.u32 %r0, [%d0]; setp.eq.u32 %p0, %r0, 0; @%p0 bra spin;",
             132, 2'000'000);
}

TEST_CASE("a non-coherent load must not read what its launch has written") {
  check_pair("stale read", shape_of(1), "st.global.u32 [%out], 1; ld.global.<cg|nc>.u32 %r0, [%out];");
}

TEST_CASE("a dependent launch touches its arguments only after some thread has waited for the previous one") {
  LaunchShape shape = shape_of(64);
  shape.dependent = true;
  check_pair("race with the previous launch", shape,
             "@%p1 griddepcontrol.wait; <bar.sync 0;|> ld.global.u32 %r0, [%out];");
}

TEST_CASE("st.async is over when its mbarrier's phase is") {
  check_pair("asynchronous write", shape_of(1),
             "mbarrier.init.shared.b64 [bar], 1; mbarrier.arrive.expect_tx.shared.b64 _, [bar], 8;"
             "st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [tile], {1, 2}, [bar];"
             "spin: mbarrier.try_wait.parity.shared.b64 %p0, [bar], 0; <@!%p0 bra spin;|>"
             "ld.shared.u32 %r0, [tile+4]; setp.ne.u32 %p0, %r0, 2; @%p0 trap;");
}

TEST_CASE("a CTA must outlive its peer's use of its shared memory") {
  check_pair("early exit", shape_of(1, 2, 2),
             "st.shared.u32 [tile], 1; barrier.cluster.arrive; barrier.cluster.wait;"
             "mapa.shared::cluster.u32 %r3, tile, 1; ld.shared::cluster.u32 %r0, [%r3];"
             "<barrier.cluster.arrive; barrier.cluster.wait;|>");
}

TEST_CASE("only a releasing barrier tells a CTA that its peer's arrival has landed") {
  check_pair("early exit", shape_of(1, 2, 2),
             "mbarrier.init.shared.b64 [bar], 2; barrier.cluster.arrive; barrier.cluster.wait;"
             "mapa.shared::cluster.u32 %r3, bar, 1; mbarrier.arrive.shared::cluster.b64 _, [%r3];"
             "barrier.cluster.arrive.<release|relaxed>; barrier.cluster.wait;");
}

TEST_CASE("misuse of an mbarrier is reported") {
  check_pair("a count of 0", shape_of(1), "mbarrier.init.shared.b64 [bar], <1|0>;");
  check_pair("has been overwritten", shape_of(1),
             "mbarrier.init.shared.b64 [bar], 1; st.shared.u32 [<tile|bar>], 0; mbarrier.arrive.shared.b64 "
             "_, [bar];");
}

TEST_CASE("the rules of tensor-memory allocation are enforced") {
  const auto allocate = [](const std::string& columns) {
    return "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [tile], " + columns +
           "; ld.shared.u32 %r3, [tile];";
  };
  const auto free = [](const std::string& columns) {
    return "tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r3, " + columns + "; bar.warp.sync -1;";
  };
  const std::string relinquish = "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;";
  check_pair("not a power of two", shape_of(32), allocate("<64|96>") + free("64"));
  check_pair("no allocation gave them", shape_of(32), allocate("64") + free("<64|32>"));
  check_pair("follows a smaller one", shape_of(32),
             allocate("64") + free("64") + allocate("<32|128>") + free("32"));
  check_pair("follows `relinquish_alloc_permit`", shape_of(32),
             "<|" + relinquish + ">" + allocate("32") + free("32"));
  check_pair("512 free columns", shape_of(32),
             allocate("512") + "<" + free("512") + "|bar.warp.sync -1;>" + allocate("512") + free("512"));
  check_pair("race in tensor memory", shape_of(32),
             allocate("32") +
                 "tcgen05.st.sync.aligned.32x32b.x1.b32 [%r3], {%t}; <tcgen05.wait::st.sync.aligned;|>"
                 "tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r0}, [%r3]; tcgen05.wait::ld.sync.aligned;" +
                 free("32"));
}

TEST_CASE("a trap and an endless loop end the launch") {
  check_pair("trap", shape_of(1), "@<!|>%p1 trap;");
  check_pair("raise the limit with KILN_SIM_MAX_STEPS", shape_of(1), "again: @<!|>%p1 bra again;");
}

}  // namespace
}  // namespace kiln::test
