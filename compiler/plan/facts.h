// What the planner knows of a kernel, as plain numbers. An axis is named by its index in `KernelFacts::axes`.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kiln/launch_description.h"

namespace kiln::compiler {

using Axes = std::vector<int>;

struct AxisFacts {
  std::string name;
  bool sequential = false;
  int size = 0;           ///< 0 if the schedule gives it.
  Formula extent;         ///< Empty if the host cannot even bound it.
  bool exact = false;     ///< Otherwise `extent` is an upper bound.
  Formula rounds;         ///< How often a flattened loop covers the extent; empty for any other.
  Formula expected;       ///< What the kernel says that the extent usually is; empty if it does not.
  bool windowed = false;  ///< Its loop may start past 0.

  [[nodiscard]] bool is_known() const { return exact && !windowed; }
};

/// A tile that is made or moved once for each trip of `loops`, the sequential axes between it and its domain.
struct Occurrence {
  Axes axes;
  Axes loops;
};

/// Rows that TMA can load a page at a time.
struct PageFacts {
  int axis = 0;
  int length = 0;    ///< 0 if all rows follow each other.
  bool cut = false;  ///< They end where only the device knows.
};

/// How a stencil reads along one axis.
struct SideFacts {
  int axis = 0;
  int step = 1;
  int span = 0;   ///< From its first tap to its last.
  int share = 1;  ///< How many neighbours have one element.
};

struct TransferFacts : Occurrence {
  int argument = 0;
  int element_bytes = 0;
  int dense = -1;     ///< The axis along which neighbours are adjacent in memory.
  int alignment = 1;  ///< Of each row along `dense`.
  bool store = false;
  bool box = false;  ///< TMA can move it.
  std::optional<PageFacts> pages;
  int contiguous = -1;     ///< If it is staged for an MMA: the axis that is contiguous in its buffer.
  bool scales = false;     ///< It is staged as an MMA's scales.
  bool fetchable = false;  ///< It feeds math, for which it can come through its loop's ring.
  int fetched_from = 1;  ///< Only a tile whose size along `dense` is a multiple of this has whole rows there.
  bool beside_mma = false;       ///< That loop has an MMA.
  bool by_rows = false;          ///< It has one value for each row of that MMA, and of any other.
  bool preloadable = false;      ///< It feeds math on an MMA's result outside all loops, and suits TMA.
  Axes flat_axes;                ///< Along which it may be one run of memory, from the dense one outward.
  bool shiftable = false;        ///< As a left operand or with `store=staged`, it goes through shifted rows.
  int slots = 0;                 ///< Of the declared channel that it is sent on, if any.
  bool reread = false;           ///< A later loop loads the same.
  bool repeated = false;         ///< An earlier loop loaded the same.
  std::vector<int> divisors;     ///< If not empty, for each of `axes`: how many neighbours share an element.
  bool windowed = false;         ///< A thread loads such an element once, even without a ring.
  int taps = 1;                  ///< A stencil's first load stands for all of them, and the others have 0.
  std::vector<SideFacts> sides;  ///< Of that stencil, with the dense one last.
};

struct OperandFacts {
  DType dtype = bf16;
  int transfer = -1;  ///< The staged load that it is, or -1 if it is computed.
  int contiguous = 0;

  // The rest is for one that is computed.
  Axes axes;
  int value = 0;              ///< The same for the same tile.
  bool recomputable = false;  ///< It comes from loads and coordinates alone, so any layout costs the same.
  bool turns = false;         ///< Its loads are dense across k, and its buffer can lie the same way.
  int home = -1;              ///< The MMA in whose layout it is made, if any.
  /// The MMAs through which a buffer of it must last: all those of a loop that it is made before.
  int first_mma = 0;
  int last_mma = 0;
};

struct MmaFacts {
  int index = 0;  ///< In the kernel's order.
  int team = 0;
  int home = 0;  ///< The first MMA whose result has this one's axes.
  int m = 0;
  int n = 0;
  int k = 0;
  OperandFacts a;
  OperandFacts b;
  Axes loops;
  bool continues = false;      ///< It adds to another MMA's accumulator.
  bool promoted = false;       ///< Its loop adds it to a sum in registers of their own.
  bool only_promoted = false;  ///< Nothing else sees it, and its operands are loaded.
  bool shares_sum = false;   ///< An earlier MMA of its loop adds to the same sum, which nothing else touches.
  bool awaits_last = false;  ///< An operand is made of the result of the MMA before it.
  bool ends_chain = false;   ///< It takes an earlier MMA's result, and could run a trip of its loop late.
  bool beside_math = false;  ///< Its loop reduces a tile, or computes an operand.
  bool steered = false;      ///< A computed value decides whether it runs.
  bool follows_rows = false;  ///< Its right operand, or whether it runs, depends on the tile's rows.
  int scale_block = 0;        ///< Along k, if it has scales.
  std::string line;           ///< The user's.
};

struct MathFacts : Occurrence {
  int instructions = 0;  ///< Per element, roughly.
  int reductions = 0;    ///< That cross threads in each trip.
};

struct TileFacts {
  Axes axes;
  int element_bytes = 0;

  auto operator<=>(const TileFacts&) const = default;
};

/// The tiles that are in registers at one moment.
struct LiveTiles {
  std::vector<TileFacts> tiles;
  int mma = -1;  ///< The one that runs then, if any.

  auto operator<=>(const LiveTiles&) const = default;
};

/// A computed tile that may have to change its layout. A layout is named by the MMA that dictates it, or is
/// -1.
struct HandoverFacts : Occurrence {
  int element_bytes = 0;
  int from = -1;
  int to = -1;
};

/// The result of reducing a tile along `axis`.
struct ReductionFacts : TileFacts {
  int axis = 0;
  int home = -1;  ///< The MMA in whose layout that tile is, if any.
};

struct KernelFacts {
  std::vector<AxisFacts> axes;
  int teams = 1;  ///< The explicit roles that compute.
  Axes domain;
  Axes outer_loops;  ///< Around the domain.
  Axes batch;        ///< Axes that an MMA's tiles have beside its m, n and k.
  std::vector<TransferFacts> transfers;
  std::vector<MmaFacts> mmas;
  std::vector<MathFacts> math;
  std::vector<LiveTiles> live;
  std::vector<HandoverFacts> handovers;
  std::vector<ReductionFacts> reductions;
  bool steered = false;        ///< A computed value decides which tiles there are.
  bool whole_rows = false;     ///< It reduces, or computes an MMA's operand.
  bool countable = false;      ///< The host knows the number of tiles.
  bool triangular = false;     ///< Its tiles differ in length, but their pairs do not.
  int split_axis = -1;         ///< Of the loop that can be split.
  Axes carried;                ///< The axes of that loop's largest result.
  bool stacks_pieces = false;  ///< The results of its pieces are joined as one tile, along that axis.
  std::string why_no_split;    ///< For the user, if there is no such loop.
  bool chained = false;   ///< A loop's last MMA takes an earlier one's result, and can run an iteration late.
  bool staggers = false;  ///< Its MMAs stand in one loop, in which warps share nothing but their rings.
  bool alternates = false;   ///< Its one MMA is `only_promoted`.
  Axes spread_axes;          ///< Of the loops that a cluster can share out.
  std::vector<Axes> sent;    ///< The tiles that its CTAs then send each other.
  bool all_receive = false;  ///< Otherwise only the first CTA goes on after the reduction.
  std::string why_no_spread;

  /// Whether TMA can load each of the MMA's operands as one box.
  [[nodiscard]] bool takes_boxes(const MmaFacts& mma) const {
    const auto is_box = [&](int transfer) { return transfer >= 0 && transfers[transfer].box; };
    return is_box(mma.a.transfer) && is_box(mma.b.transfer);
  }
};

}  // namespace kiln::compiler
