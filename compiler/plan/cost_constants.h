// The cost model's constants. Most are fitted to timings of GEMMs on an H200, so as to rank schedules
// rightly. Times are in clocks, and rates in bytes per clock.
//
// Those that are not `constexpr` are variables only so that tools/bench/fit.py can try other values.
#pragma once

namespace kiln::compiler::constants {

// Starting a kernel.
inline double launch_microseconds = 0.5;
inline double launch_step = 4;  // for each CTA
inline double cta_start = 440;
inline double warp_start = 63;
inline double specialized_start = 300;
inline double persistent_start = 360;
inline double cluster_start = 410;
inline double spread_start = 22;  // for each further CTA that shares a tile
inline double split_start = 1080;
inline double early_start = 1300;  // that CTAs gain if they find room beside the previous kernel's
inline double doubled_up = 0.08;   // of their time that they then lose, if two of them may share an SM
// In a launch of several phases, a worker's signal, its next ticket and its wait: three trips to L2.
constexpr double next_ticket = 2800;

// One SM.
constexpr double lanes = 128;
constexpr double shared_rate = 128;
inline double slot_write_share = 0.2;  // of shared memory's time, against a read
inline double shared_share = 0.022;    // of its time that shows even where it is no bottleneck
inline double chain_share = 0.013;     // the same for the work of one CTA
inline double mma_step = 40;
inline double barrier_step = 80;
inline double row_step = 100;           // where math stands between the MMAs of two warpgroups
inline double few_warps = 1.2;          // of that math, with no third warpgroup to hide its latencies
inline double promotion_latency = 280;  // of a wgmma that is awaited at once, beyond its work
inline double promotion_step = 3;       // for each of a thread's sums, beside another warpgroup's wgmma
constexpr double streamed_step = 7;  // the same with the wgmmas of its own parts, which it issues in between
inline double reduction_latency = 250;
inline double column_exchange = 2800;  // of warps that share the rows of an MMA's result
inline double column_meeting = 900;    // the same where the next MMA reads it from shared memory anyway
inline double sync_efficiency = 0.62;  // of a chip that has a faster instruction
inline double fma_efficiency = 0.7;
inline double thread_instructions = 250;  // that a thread without loops costs at least
constexpr int unhoisted_registers = 8;    // that hoist=off frees in a loop with the addresses of many MMAs
inline double staggered_epilogue = 0.95;  // the part of it that other warpgroups do not cover
inline double uneven_deal = 1.25;         // of the busiest worker, when unequal tiles are dealt in turn
constexpr double pair_waste = 1.06;       // up to which pairs of long and short tiles count as even

// Where mma.sync is the fastest instruction. Its warps load their own fragments, and the tensor cores idle
// for a part of that even on a crowded SM. On Hopper, `sync_efficiency` includes it. These are estimates.
inline double only_sync_efficiency = 0.97;
inline double fragment_share = 0.2;     // of the time of those loads
inline double fragment_refill = 32;     // at the start of each trip
constexpr int fragment_registers = 32;  // to spare, so that a warp can load fragments ahead
inline double cramped_fragments = 1.1;  // of the time, without them
constexpr int split_registers = 16;     // more, beside those that the footprint counts for a split

// Loads.
inline double load_latency = 1150;
inline double slot_latency = 980;          // from a slot's release to the first bytes of its next load
inline double cluster_slot_latency = 150;  // more, where another CTA must release it too
inline double stream_rate = 41;            // from DRAM to one SM
inline double port_rate = 85;              // from L2 to one SM
inline double l1_rate = 64;                // the same for what threads move
inline double box_row = 1.2;               // that TMA takes to ask for one row of a box, in each line
inline double padding_rate = 15;           // at which it fills rows that lie outside the tensor
inline double short_run = 1.25;            // of the bytes that threads move in rows shorter than a line
inline double copy_instructions = 22;      // for each vector that a thread moves
constexpr double table_bytes = 4096;
constexpr double lookup_instructions = 6;  // for each element of such a table
inline double chunk_instructions = 12;     // the same for a shifted row
inline double flat_instructions = 2.5;     // for each element of a run that passes through shared memory
inline double unshift_passes = 1.5;        // of shared memory, for a warp's read from such rows
inline double shifted_line = 3.8;          // that it takes to ask for each line of such rows
inline double cold_shifts = 1.4;           // of that, unless a loading role runs on from tile to tile
inline double batch_latency = 1350;        // of the vectors that a thread has on their way to a slot
inline double page_box = 24;               // of TMA, to start the box of one page and panel
inline double unspecialized_fetch = 1.5;   // of math on fetched loads, in warps that also load them

// L2 and memory.
inline double short_rows =
    0.25;  // more DRAM time in a kernel with no MMA, for rows of 64 bytes and each halving
inline double lone_lines = 1.04;          // of DRAM's time, where a transpose reads one line of each row
inline double paged_reads = 1.07;         // of DRAM's time, where TMA reads pages and not threads
inline double l2_usable = 0.6;            // of its size
inline double l2_efficiency = 0.7734375;  // of its peak rate
// On a chip that merges reads, a tensor's first few readers reach L2 itself. Further ones cost little, unless
// their rows start inside sectors.
inline double first_readers = 4.3;
inline double merged_rate = 140;  // for each SM, when all of them read
inline double unmerged_reads = 1.2;
inline double straddled_lines = 1.8;  // of the requests for a row that starts inside a line
// Of each one's time, what shows even where it is no bottleneck.
inline double l2_share = 0.06;
inline double first_share = 0.022;
inline double dram_share = 0.06;
// More of DRAM's time, where a product with few rows streams its weights.
inline double idle_draw = 0.12;     // if all SMs were idle in its last wave
inline double thin_ring = 0.29;     // with one slot ahead; it falls with their square
inline double crowded_draw = 0.05;  // where CTAs may double up on an SM
inline double row_pieces = 0.085;   // over the lines that a trip takes of each row
inline double covering_ctas = 5;    // on an SM, so that one is always loading
inline double repack_traffic = 2.2;
inline double repack_microseconds = 1.2;  // for each tensor

// Stores.
inline double tma_store_rate = 29;
inline double tma_store_start = 150;
inline double narrow_stores = 0.42;  // more, for each halving of a box's rows below a line
inline double direct_store_rate = 18;
inline double staged_store_rate = 20;
inline double scattered_store_rate = 4;

// Joining the parts of a tile.
inline double partial_rate = 54;
inline double fixup_latency = 1050;
inline double group_step = 600;
inline double piece_latency = 9000;
inline double spare_slowdown = 1.2;  // of a worker whose K blocks no neighbour reads at the same time
inline double mailbox_latency = 80;
inline double mailbox_rate = 45;

}  // namespace kiln::compiler::constants
