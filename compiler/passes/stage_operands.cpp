// Brings each MMA's operands through a channel in shared memory. Loads that one run of MMAs reads share a
// ring, and so do those that are fetched for the math beside them.
//
//   %a = tile.load %A[...]          %to:2 = sched.acquire %ring
//   %b = tile.load %B[...]          sched.copy %A[...] to %to#0
//   tile.mma %a, %b, %acc           sched.copy %B[...] to %to#1
//                                   sched.commit %ring
//                                   %from:2 = sched.wait %ring
//                                   tile.mma %from#0, %from#1, %acc
//                                   sched.release %ring
#include "compiler/analysis/access.h"
#include "compiler/analysis/explicit_roles.h"
#include "compiler/analysis/scalars.h"
#include "compiler/dialect/channels.h"
#include "compiler/layout/fragments.h"
#include "compiler/passes/passes.h"
#include "kiln/error.h"

namespace kiln::compiler {
namespace {

using sched::Agent;

struct Staged {
  Value value;
  tile::LoadOp load;  ///< Null if the tile is written from registers.
  sched::BufferType buffer;
  SmallVector<int> multicast;
  SmallVector<OpOperand*> uses;
  int pooled = -1;
};

struct Ring {
  Block* block = nullptr;
  Agent writer = Agent::threads;
  Agent reader = Agent::threads;
  Operation* last_reader = nullptr;  ///< In `block`.
  std::vector<Staged> operands;
};

Agent reader_of(tile::MmaOp mma) {
  if (mma.getInstruction() == tile::Instruction::wgmma) return Agent::wgmma;
  return mma.getInstruction() == tile::Instruction::tcgen05 ? Agent::tcgen05 : Agent::threads;
}

/// Whether nothing between two MMAs needs time that the later one's loads could overlap.
bool in_one_run(Operation* earlier, Operation* later) {
  if (earlier->getBlock() != later->getBlock() || later->isBeforeInBlock(earlier)) return false;
  for (Operation* op = earlier; op != later; op = op->getNextNode()) {
    const auto computed = [](Value input) { return is_tile(input) && depends_on(input, is_computed); };
    if (!isa<tile::MmaOp>(op) && llvm::any_of(op->getOperands(), computed)) return false;
  }
  return true;
}

class Stager {
 public:
  explicit Stager(tile::KernelOp kernel) : kernel_(kernel), phase_(phase_of(kernel)) {}

  void run() {
    for (auto mma : collect<tile::MmaOp>(kernel_)) {
      if (mma.getPlanAttr() && mma.getPlanAttr().getShifted()) {
        add_shifted(mma);
      } else if (!takes_registers(mma) || staged_load(mma.getA())) {
        add(mma, mma.getAMutable(), mma.getM());
      }
      add(mma, mma.getBMutable(), mma.getN());
      for (auto [scales, mn] : llvm::zip(mma.getScalesMutable(), std::array{mma.getMAttr(), mma.getNAttr()}))
        add_scales(mma, scales, mn);
    }
    for (auto fetch : collect<sched::FetchOp>(kernel_))
      if (!joins_same_load(fetch)) add_fetched(fetch);
    for (Ring& ring : rings_) build(ring);
  }

 private:
  static Agent writer_of(tile::LoadOp load, StringRef contiguous) {
    if (!load) return Agent::threads;
    return load.getPath() == tile::Path::tma ? Agent::tma : copier_of(load, contiguous);
  }

  static Agent copier_of(tile::LoadOp load, StringRef contiguous) {
    const TensorAccess access = TensorAccess::of(load);
    const StringAttr dense = access.dense_axis();
    const int vector = dense && dense == contiguous ? layout_of(load.getType()).at(contiguous).vector() : 1;
    const bool aligned = std::min(vector * element_bytes(load.getType()), access.row_alignment()) >= 4;
    return aligned && number_of(load.getFill()) == 0.0 ? Agent::cp_async : Agent::threads;
  }

  /// The cluster's axes along which every CTA makes this same load.
  SmallVector<int> sharing_axes(tile::LoadOp load, sched::BufferType buffer) {
    const auto is_rank = [](Value value) { return value.getDefiningOp<sched::RankOp>() != nullptr; };
    SmallVector<int> axes;
    int rows = buffer.getRows();
    for (int axis = 0; axis < 2 && load.getPlanAttr().getRows() == 0 && !controlled_by(load, is_rank);
         ++axis) {
      const int ctas = phase_.clusterSide(axis);
      const auto along = [&](Value value) {
        return is_rank(value) && std::cmp_equal(value.getDefiningOp<sched::RankOp>().getAxis(), axis);
      };
      if (ctas == 1 || rows % (8 * ctas) != 0 || depends_on(load, along)) continue;
      axes.push_back(axis);
      rows /= ctas;
    }
    return axes;
  }

  void add(tile::MmaOp mma, OpOperand& use, StringRef mn) {
    Staged staged{use.get(), staged_load(use.get())};
    const StringRef columns = is_turned(use) ? mn : contiguous_axis(use.get(), mn, mma.getK());
    const StringRef rows = columns == mn ? mma.getK() : mn;
    const Agent reader = reader_of(mma);
    const Agent writer = writer_of(staged.load, columns);
    const bool halved = phase_.getPair() && &use == &mma.getBMutable();
    const auto size = [&](StringRef axis) {
      return size_of_axis(kernel_, axis) / (halved && axis == mn ? 2 : 1);
    };
    const bool is_plain = staged.load && is_read_plain(staged.load);
    mlir::Builder builder(kernel_.getContext());
    staged.buffer = sched::BufferType::get(
        kernel_.getContext(), sched::Space::shared, builder.getStringAttr(rows), size(rows),
        builder.getStringAttr(columns), size(columns), element_of(use.get().getType()),
        is_plain ? sched::Arrangement::plain : sched::Arrangement::swizzled);
    if (writer == Agent::tma && !phase_.getPair())
      staged.multicast = sharing_axes(staged.load, staged.buffer);
    if (const tile::MmaAttr own = mma.getPlanAttr(); own && !staged.load)
      staged.pooled = &use == &mma.getAMutable() ? own.getLeftOffset() : own.getRightOffset();
    if ((phase_.getPair() && writer != Agent::tma) || shared_layout_of(staged.buffer).swizzle_bytes < 16)
      throw InternalError(line_of(mma.getLoc()) + ": the plan does not fit this mma's operands");
    enter(std::move(staged), use, writer, reader);
  }

  [[nodiscard]] sched::BufferType buffer_for(Value load, StringAttr rows, StringAttr columns,
                                             sched::Arrangement arrangement) const {
    return sched::BufferType::get(kernel_->getContext(), sched::Space::shared, rows,
                                  size_of_axis(kernel_, rows), columns, size_of_axis(kernel_, columns),
                                  element_of(load.getType()), arrangement);
  }

  void add_shifted(tile::MmaOp mma) {
    auto load = mma.getA().getDefiningOp<tile::LoadOp>();
    const Layout layout = left_operand_layout(mma.getType().getLayout().at(mma.getM()),
                                              {mma.getK().str(), size_of_axis(kernel_, mma.getK())},
                                              element_bytes(load.getType()));
    const auto is_rows = [&](Value index) { return range_axis(index) == mma.getMAttr(); };
    Builder builder(load.getLoc(), mma);
    auto unshift =
        sched::UnshiftOp::create(builder, with_layout(load.getType(), layout), load, load.getView(),
                                 llvm::map_to_vector(load.getIndices(), start_of),
                                 llvm::find_if(load.getIndices(), is_rows) - load.getIndices().begin());
    mma.getAMutable().set(unshift);
    enter({load, load, buffer_for(load, mma.getMAttr(), mma.getKAttr(), sched::Arrangement::shifted)},
          unshift.getSourceMutable(), Agent::cp_async, Agent::threads);
  }

  /// No box of TMA's has the order in which tensor memory takes scales.
  void add_scales(tile::MmaOp mma, OpOperand& use, StringAttr mn) {
    auto load = use.get().getDefiningOp<tile::LoadOp>();
    const StringAttr blocks = *llvm::find_if(axes_of(load.getType()),
                                             [&](StringAttr axis) { return !has_axis(mma.getType(), axis); });
    // Both CTAs of a pair signal the leader, which `cp.async` cannot do.
    enter({load, load, buffer_for(load, mn, blocks, sched::Arrangement::scales)}, use,
          phase_.getPair() ? Agent::threads : copier_of(load, blocks), Agent::tcgen05);
  }

  /// Whether a ring holds this load already, for an MMA or another fetch. `fetch` then reads it there.
  bool joins_same_load(sched::FetchOp fetch) {
    for (Ring& ring : rings_) {
      const auto same =
          llvm::find_if(ring.operands, [&](const Staged& other) { return other.value == fetch.getSource(); });
      const auto is_ready = [&](const Staged& other) { return can_move_up(other, fetch); };
      if (same == ring.operands.end() || ring.reader == Agent::tcgen05 ||
          !llvm::all_of(ring.operands, is_ready))
        continue;
      same->uses.push_back(&fetch.getSourceMutable());
      if (ring.last_reader->isBeforeInBlock(fetch)) ring.last_reader = fetch;
      return true;
    }
    return false;
  }

  /// Any other shares the ring of its block's first MMA, or of the fetch before it, to save barriers.
  void add_fetched(sched::FetchOp fetch) {
    OpOperand& use = fetch.getSourceMutable();
    auto load = use.get().getDefiningOp<tile::LoadOp>();
    const StringAttr columns = TensorAccess::of(load).dense_axis();
    const StringAttr rows = axes_of(load.getType())[axes_of(load.getType())[0] == columns ? 1 : 0];
    const auto arrangement =
        size_of_axis(kernel_, rows) % 8 == 0 ? sched::Arrangement::swizzled : sched::Arrangement::plain;
    Staged staged{load, load, buffer_for(load, rows, columns, arrangement)};
    const Agent writer = writer_of(load, columns);
    const bool is_early = std::none_of(fetch->getBlock()->begin(), fetch->getIterator(),
                                       [](Operation& op) { return isa<tile::MmaOp>(op); });
    auto ring = llvm::find_if(rings_, [&](const Ring& other) {
      return other.block == fetch->getBlock() && other.operands[0].load && other.reader != Agent::tcgen05 &&
             other.writer == writer && adjoins(first_reader(other), fetch) &&
             (isa<sched::FetchOp>(other.last_reader) || is_early);
    });
    if (ring == rings_.end())
      ring = rings_.insert(ring, {fetch->getBlock(), writer, Agent::threads, fetch, {}});
    if (ring->last_reader->isBeforeInBlock(fetch)) ring->last_reader = fetch;
    if (ring->writer == Agent::tma) staged.multicast = sharing_axes(load, staged.buffer);
    staged.uses.push_back(&use);
    ring->operands.push_back(std::move(staged));
  }

  /// Whether no MMA, loop or branch stands between two operations of a block.
  static bool adjoins(Operation* one, Operation* other) {
    if (other->isBeforeInBlock(one)) std::swap(one, other);
    return std::none_of(one->getIterator(), other->getIterator(),
                        [](Operation& op) { return isa<tile::MmaOp>(op) || op.getNumRegions() > 0; });
  }

  void enter(Staged staged, OpOperand& use, Agent writer, Agent reader) {
    Block* block = staged.value.getParentBlock();
    Operation* user = block->findAncestorOpInBlock(*use.getOwner());
    for (Ring& ring : rings_) {
      for (Staged& other : ring.operands) {
        if (other.value != staged.value || other.buffer != staged.buffer || other.pooled != staged.pooled ||
            ring.reader != reader)
          continue;
        other.uses.push_back(&use);
        ring.last_reader = user;
        return;
      }
    }
    staged.uses.push_back(&use);
    for (Ring& ring : rings_) {
      if (staged.load && ring.operands[0].load && ring.writer == writer && ring.reader == reader &&
          belongs_to(ring, staged, user) && can_move_up(staged, first_reader(ring))) {
        ring.last_reader = user;
        ring.operands.push_back(std::move(staged));
        return;
      }
    }
    rings_.push_back({block, writer, reader, user, {std::move(staged)}});
  }

  static bool belongs_to(const Ring& ring, const Staged& staged, Operation* user) {
    const auto own = declared_channel(staged.load);
    const auto theirs = declared_channel(ring.operands[0].load);
    if (!own && !theirs) return in_one_run(ring.last_reader, user);
    return own == theirs && user->getBlock() == ring.block;
  }

  static Operation* first_reader(const Ring& ring) {
    Operation* first = ring.last_reader;
    for (const Staged& staged : ring.operands) {
      for (OpOperand* use : staged.uses) {
        Operation* reader = ring.block->findAncestorOpInBlock(*use->getOwner());
        if (reader->isBeforeInBlock(first)) first = reader;
      }
    }
    return first;
  }

  /// A ring is filled before its first MMA, so a later load's addresses must move up there.
  static bool can_move_up(const Staged& staged, Operation* first) {
    return !depends_on(staged.value, [&](Value value) {
      Operation* op = value.getDefiningOp();
      return op != nullptr && op->getBlock() == first->getBlock() && op->getNumRegions() > 0 &&
             !op->isBeforeInBlock(first);
    });
  }

  static void move_up(Value value, Operation* before) {
    Operation* op = value.getDefiningOp();
    if (op == nullptr || op->getBlock() != before->getBlock() || op->isBeforeInBlock(before)) return;
    for (const Value operand : op->getOperands()) move_up(operand, before);
    op->moveBefore(before);
  }

  static int slots_for(const Ring& ring) {
    tile::LoadOp load = ring.operands[0].load;
    if (declared_channel(load)) return static_cast<int>(load.getSlots().value_or(1));
    Operation* owner = ring.block->getParentOp();
    while (isa<scf::IfOp>(owner)) owner = owner->getParentOp();
    return load ? pipeline_of(owner).getStages() : 1;
  }

  void build(Ring& ring) {
    Operation* first = first_reader(ring);
    std::string title;
    SmallVector<Type> buffers;
    bool clustered = phase_.getPair();
    unsigned teams = 0;
    for (Staged& staged : ring.operands) {
      title += (title.empty() ? "" : "_") + (staged.load ? parameter_name(staged.load.getView()) : "operand");
      buffers.push_back(staged.buffer);
      clustered |= !staged.multicast.empty();
      for (OpOperand* use : staged.uses) teams |= team_bit(use->getOwner());
      move_up(staged.value, first);
    }
    const StringAttr declared = declared_channel(ring.operands[0].load);
    auto channel = create_channel(kernel_, declared ? declared.strref() : StringRef(title), slots_for(ring),
                                  buffers, ring.writer, ring.reader, clustered);
    if (declared) channel.setProducer(ring.operands[0].load.getProducer());
    channel.setTeams(teams);
    if (ring.operands[0].pooled >= 0) channel.setPooled(ring.operands[0].pooled);

    Builder builder(first->getLoc(), first);
    auto acquire = sched::AcquireOp::create(builder, buffers, channel);
    for (auto [staged, buffer] : llvm::zip(ring.operands, acquire.getBuffers())) {
      if (tile::LoadOp load = staged.load) {
        sched::CopyOp::create(builder, load.getLoc(), load.getView(), load.getIndices(), load.getLimits(),
                              load.getFill(), buffer, llvm::cast<tile::TileType>(load.getType()),
                              staged.multicast, load.getPlanAttr() ? load.getPlanAttr().getRows() : 0);
      } else {
        sched::WriteOp::create(builder, staged.value, buffer);
      }
    }
    sched::CommitOp::create(builder, channel);
    auto wait = sched::WaitOp::create(builder, buffers, channel);
    for (auto [staged, buffer] : llvm::zip(ring.operands, wait.getBuffers())) {
      for (OpOperand* use : staged.uses) use->set(buffer);
    }
    builder.setInsertionPointAfter(ring.last_reader);
    sched::ReleaseOp::create(builder, channel);
  }

  tile::KernelOp kernel_;
  tile::PhaseAttr phase_;
  std::vector<Ring> rings_;
};

}  // namespace

void stage_operands(tile::KernelOp kernel) {
  Stager(kernel).run();
  canonicalize(kernel);
  for (auto load : collect<tile::LoadOp>(kernel)) {
    if (declared_channel(load))
      refuse(load.getLoc(), "a tile that is sent on a channel must go straight into an mma");
  }
}

}  // namespace kiln::compiler
