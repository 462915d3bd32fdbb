// The cost model's constants. Most are fitted to timings of GEMMs on an H200, so as to rank schedules
// rightly. Times are in clocks, and rates in bytes per clock.
#pragma once

namespace kiln::compiler::constants {

// Starting a kernel.
constexpr double launch_microseconds = 0.5;
constexpr double launch_step = 4;  // for each CTA
constexpr double cta_start = 440;
constexpr double warp_start = 63;
constexpr double specialized_start = 300;
constexpr double persistent_start = 360;
constexpr double cluster_start = 410;
constexpr double spread_start = 22;  // for each further CTA that shares a tile
constexpr double split_start = 1080;
constexpr double early_start = 1300;  // that CTAs gain if they find room beside the previous kernel's
constexpr double doubled_up = 0.08;   // of their time that they then lose, if two of them may share an SM

// One SM.
constexpr double lanes = 128;
constexpr double shared_rate = 128;
constexpr double slot_write_share = 0.2;  // of shared memory's time, against a read
constexpr double shared_share = 0.022;    // of its time that shows even where it is no bottleneck
constexpr double chain_share = 0.013;     // the same for the work of one CTA
constexpr double mma_step = 40;
constexpr double barrier_step = 80;
constexpr double row_step = 100;   // where math stands between the MMAs of two warpgroups
constexpr double few_warps = 1.2;  // of that math, with no third warpgroup to hide its latencies
constexpr double reduction_latency = 250;
constexpr double column_exchange = 2800;  // of warps that share the rows of an MMA's result
constexpr double sync_efficiency = 0.62;  // of a chip that has a faster instruction
constexpr double fma_efficiency = 0.7;
constexpr double thread_instructions = 250;  // that a thread without loops costs at least
constexpr double staggered_epilogue = 0.95;  // the part of it that other warpgroups do not cover
constexpr double uneven_deal = 1.25;         // of the busiest worker, when unequal tiles are dealt in turn

// Loads.
constexpr double load_latency = 1150;
constexpr double slot_latency = 980;          // from a slot's release to the first bytes of its next load
constexpr double cluster_slot_latency = 150;  // more, where another CTA must release it too
constexpr double port_rate = 85;              // from L2 to one SM
constexpr double l1_rate = 64;                // the same for what threads move
constexpr double box_row = 1.2;               // that TMA takes to ask for one row of a box, in each line
constexpr double padding_rate = 15;           // at which it fills rows that lie outside the tensor
constexpr double short_run = 1.25;            // of the bytes that threads move in rows shorter than a line
constexpr double copy_instructions = 22;      // for each vector that a thread moves
constexpr double chunk_instructions = 12;     // the same for a shifted row
constexpr double unshift_passes = 1.5;        // of shared memory, for a warp's read from such rows
constexpr double shifted_line = 3.8;          // that it takes to ask for each line of such rows
constexpr double cold_shifts = 1.4;           // of that, unless a loading role runs on from tile to tile
constexpr double batch_latency = 1350;        // of the vectors that a thread has on their way to a slot
constexpr double unspecialized_fetch = 1.5;   // of math on fetched loads, in warps that also load them

// L2 and memory. Rates are for each SM, when all of them read.
constexpr double l2_bytes = 30e6;
constexpr double l2_rate = 140;
// A tensor's first few readers reach L2 itself. Further ones are merged on their way, and cost little,
// unless their rows start inside sectors.
constexpr double first_readers = 4.3;
constexpr double first_reads_rate = 30;
constexpr double unmerged_reads = 1.2;
constexpr double straddled_lines = 1.8;  // of the requests for a row that starts inside a line
// Of each one's time, what shows even where it is no bottleneck.
constexpr double l2_share = 0.06;
constexpr double first_share = 0.022;
constexpr double dram_share = 0.06;
constexpr double covering_ctas = 5;  // on an SM, so that one is always loading
constexpr double repack_traffic = 2.2;
constexpr double repack_microseconds = 1.2;  // for each tensor

// Stores.
constexpr double tma_store_rate = 29;
constexpr double tma_store_start = 150;
constexpr double narrow_stores = 0.42;  // more, for each halving of a box's rows below a line
constexpr double direct_store_rate = 18;
constexpr double staged_store_rate = 20;
constexpr double scattered_store_rate = 4;

// Joining the parts of a tile.
constexpr double partial_rate = 54;
constexpr double fixup_latency = 1050;
constexpr double piece_latency = 9000;
constexpr double spare_slowdown = 1.2;  // of a worker whose K blocks no neighbour reads at the same time
constexpr double mailbox_latency = 80;
constexpr double mailbox_rate = 45;

}  // namespace kiln::compiler::constants
