// Replaces the loop over tiles by the tiles that this cluster computes. With `work=persistent`:
//
//   tile.tiles ["m", "n"] (%M, %N) {       scf.for %tile = worker to %count step workers {
//   ^bb(%m, %n):                             %m, %n = the tile's corner, in raster order
//     ...                                    ...
//   }                                      }
#include "compiler/analysis/merges.h"
#include "compiler/analysis/scalars.h"
#include "compiler/analysis/slopes.h"
#include "compiler/dialect/channels.h"
#include "compiler/dialect/integer.h"
#include "compiler/dialect/launch.h"
#include "compiler/dialect/raster.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/split_reduction.h"
#include "compiler/plan/partition.h"

namespace kiln::compiler {
namespace {

using Op = Formula::Op;

constexpr int all_sms = 65536;

class Distributor {
 public:
  explicit Distributor(tile::TilesOp domain)
      : domain_(domain),
        groups_(dyn_cast<scf::ForOp>(domain->getParentOp())),
        top_(groups_ ? groups_.getOperation() : domain.getOperation()),
        kernel_(kernel_of(domain)),
        phase_(phase_of(kernel_)),
        builder_(domain.getLoc(), top_) {
    worker_ = Int(builder_, sched::WorkerOp::create(builder_)).named("worker");
    workers_ = Int(builder_, sched::WorkersOp::create(builder_)).named("workers");
    builder_.setInsertionPoint(domain);
    const std::size_t rank = domain.getAxes().size();
    for (const auto& [index, name] : llvm::enumerate(domain.getAxes().getAsValueRange<StringAttr>())) {
      const std::size_t side = index + 2 - rank;
      const int ctas = rank >= 2 && side < 2 ? phase_.clusterSide(side) : 1;
      const Value given = domain.getExtents()[index];
      const Int extent = known_not_negative(given) ? Int(builder_, given) : max(Int(builder_, given), Int(0));
      const int size = size_of_axis(kernel_, name);
      axes_.push_back({name.str(), size, ctas, ceil_div(extent, Int(size) * ctas).named("tiles_" + name)});
      count_ = count_ * axes_.back().count;
    }
    count_.named("tiles");
  }

  void run() {
    LaunchDescription launch = launch_of(kernel_);
    const auto tiles =
        isa<tile::KernelOp>(domain_->getParentOp()) ? formula_of(count_.value(builder_)) : std::nullopt;
    const tile::Work work = phase_.getWork();
    launch.clusters = tiles.value_or(formula(Op::resident));
    switch (work) {
      case tile::Work::grid:
        if (shares_launch(kernel_)) record_order();
        inline_body(worker_);
        break;
      case tile::Work::clc: steal_tiles(); break;
      case tile::Work::persistent:
        launch.clusters = formula(Op::minimum, launch.clusters, formula(Op::resident));
        stride_over_tiles();
        break;
      case tile::Work::splitk:
      case tile::Work::streamk: split(launch, phase_.getSplits()); break;
    }
    // Where two CTAs with roles fit on an SM, the second place is for the next kernel's.
    launch.sms = phase_.getSms() == 0 && team_of(kernel_).getSpecialize() ? all_sms : phase_.getSms();
    launch.dependent = phase_.getDependent();
    kernel_->setAttr("launch", encode(kernel_.getContext(), launch));
    domain_.erase();
  }

 private:
  struct TiledAxis {
    std::string name;
    int size;
    int ctas;
    Int count;  ///< Of clusters.
  };

  /// The longest tiles go first, so that short ones fill the last wave.
  bool runs_backward(unsigned axis) { return axes_[axis].size > 1 && grows_along(domain_, axis); }

  /// From the slowest to the fastest. An `each` axis along which a loop's loads repeat, as a batch does for a
  /// bias of attention, runs faster than those along which none do. Tiles that run together then find them in
  /// L2.
  SmallVector<unsigned> order_of_axes() {
    auto order = llvm::to_vector(llvm::seq<unsigned>(axes_.size()));
    if (axes_.size() < 3 || shares_launch(kernel_)) return order;
    const auto loads = llvm::filter_to_vector(collect<tile::LoadOp>(domain_), [&](tile::LoadOp load) {
      return load->getParentOp() != domain_ && axes_of(load.getType()).size() > 1;
    });
    const auto follows = [&](tile::LoadOp load, unsigned axis) {
      return depends_on(load, [&](Value value) { return value == domain_.getBody()->getArgument(axis); });
    };
    const auto repeats = [&](unsigned axis) {
      return llvm::any_of(
          loads, [&](tile::LoadOp load) { return !follows(load, axis) && follows(load, axes_.size() - 1); });
    };
    const auto is_single = [&](unsigned axis) { return axes_[axis].size == 1 && axes_[axis].ctas == 1; };
    std::stable_partition(order.begin(), std::find_if_not(order.begin(), std::prev(order.end()), is_single),
                          [&](unsigned axis) { return !repeats(axis); });
    return order;
  }

  void record_order() {
    SmallVector<RasterAxis> raster;
    for (const auto& [index, axis] : llvm::enumerate(axes_))
      raster.push_back({formula_of(axis.count.value(builder_)).value_or(Formula()), runs_backward(index)});
    record_raster(kernel_, raster);
  }

  /// As late as can be, so that finding the tile overlaps the previous kernel. Some CTA always gets there. In
  /// a launch that phases share, it is the wait for earlier tiles, which every CTA must pass once.
  void await_previous_kernel() {
    const auto in_tile = [&](tile::LoadOp load) { return domain_->isProperAncestor(load); };
    const auto in_tile_too = [&](tile::StoreOp store) { return domain_->isProperAncestor(store); };
    const bool late = (!shares_launch(kernel_) || phase_.getWork() == tile::Work::grid) &&
                      formula_of(count_.value(builder_)) && isa<tile::KernelOp>(domain_->getParentOp()) &&
                      llvm::all_of(collect<tile::LoadOp>(kernel_), in_tile) &&
                      llvm::all_of(collect<tile::StoreOp>(kernel_), in_tile_too);
    Builder builder = late ? builder_ : Builder::atBlockBegin(domain_.getLoc(), kernel_.getBody());
    // Otherwise it precedes the first loop or access, but follows the arithmetic that deals the tiles.
    if (!late && shares_launch(kernel_)) {
      builder.setInsertionPoint(&*llvm::find_if_not(*kernel_.getBody(), [](Operation& op) {
        return is_arithmetic(&op) || isa<sched::WorkerOp, sched::WorkersOp>(op);
      }));
    }
    sched::FenceOp::create(builder, sched::FenceKind::previous_kernel);
  }

  /// With `in_pairs`, each tile along the last axis is followed by its mirror image.
  void inline_body(const Int& tile, bool in_pairs = false) {
    const SmallVector<unsigned> order = order_of_axes();
    const auto counts = llvm::map_to_vector(order, [&](unsigned axis) { return axes_[axis].count; });
    const int rows = axes_.size() < 2 ? 1 : axes_[axes_.size() - 2].ctas;
    SmallVector<Int> position(axes_.size());
    for (const auto& [axis, own] :
         llvm::zip(order, position_of(tile, counts, in_pairs ? 1 : std::max(phase_.getGroup() / rows, 1))))
      position[axis] = own;
    for (auto [index, axis] : llvm::enumerate(axes_)) {
      Int place = position[index];
      if (in_pairs && index + 1 == axes_.size())
        place = pick(place % 2 == 0, place / 2, axis.count - 1 - place / 2);
      if (runs_backward(index)) place = axis.count - 1 - place;
      if (axes_.size() > 1 && phase_.getPrefetch() > 0) {
        place = Int(builder_,
                    sched::PlaceOp::create(builder_, place.value(builder_), axis.count.value(builder_)));
      }
      if (axis.ctas > 1) {
        place = place * axis.ctas + Int(builder_, sched::RankOp::create(builder_, index + 2 - axes_.size()));
      }
      domain_.getBody()->getArgument(index).replaceAllUsesWith(
          (place * axis.size).named(axis.name).value(builder_));
    }
    if (phase_.getDependent() || shares_launch(kernel_)) await_previous_kernel();
    builder_.getInsertionBlock()->getOperations().splice(builder_.getInsertionPoint(),
                                                         domain_.getBody()->getOperations());
  }

  Int open_loop(const Int& from, const Int& to, const Int& step, StringRef name) {
    auto loop = scf::ForOp::create(builder_, from.value(builder_), to.value(builder_), step.value(builder_));
    builder_.setInsertionPointToStart(loop.getBody());
    return Int(builder_, loop.getInductionVar()).named(name);
  }

  /// Gives a loop over groups one more variable, and returns its value in the current group. The builder is
  /// left before the domain.
  Int carry(scf::ForOp& groups, const Int& initial, llvm::function_ref<Int(const Int&)> next) {
    builder_.setInsertionPoint(groups);
    const auto yield = [&](mlir::OpBuilder& at_end, Location, ArrayRef<BlockArgument> carried) {
      builder_.restoreInsertionPoint(at_end.saveInsertionPoint());
      return SmallVector<Value>{next(Int(builder_, carried[0])).value(builder_)};
    };
    mlir::IRRewriter rewriter(kernel_.getContext());
    const auto wider = groups.replaceWithAdditionalYields(rewriter, initial.value(builder_), false, yield);
    groups = llvm::cast<scf::ForOp>(wider.value_or(groups).getOperation());
    builder_.setInsertionPoint(domain_);
    return {builder_, groups.getRegionIterArgs().back()};
  }

  /// Whole rounds give each worker a pair. What is left goes singly if there are workers enough.
  void deal_pairs() {
    const Int rounds = count_ / (workers_ * 2), rest = (count_ % (workers_ * 2)).named("rest");
    const Int singly = rest <= workers_;
    const Int more =
        max(min(rest - pick(singly, worker_, worker_ * 2), pick(singly, Int(1), Int(2))), Int(0));
    const Int turn = open_loop(0, rounds * 2 + more, 1, "turn");
    const Int own = pick(singly && turn == rounds * 2, worker_, worker_ * 2 + turn % 2);
    inline_body((turn / 2 * 2 * workers_ + own).named("tile"), /*in_pairs=*/true);
  }

  void stride_over_tiles() {
    if (is_triangular(domain_)) return deal_pairs();
    if (!groups_) return inline_body(open_loop(worker_, count_, workers_, "tile"));
    // A ragged domain is entered once for each group. Each deals its tiles on from where the last one
    // stopped.
    const Int first = carry(groups_, worker_, [](const Int& same) { return same; }).named("first_tile");
    const Value start = first.value(builder_);
    auto loop = scf::ForOp::create(builder_, start, count_.value(builder_), workers_.value(builder_), start);
    Operation* yield = groups_.getBody()->getTerminator();
    yield->setOperand(yield->getNumOperands() - 1,
                      (Int(builder_, loop.getResult(0)) - count_).value(builder_));
    builder_.setInsertionPointToStart(loop.getBody());
    const Int tile = Int(builder_, loop.getInductionVar()).named("tile");
    builder_.setInsertionPoint(scf::YieldOp::create(builder_, (tile + workers_).value(builder_)));
    inline_body(tile);
  }

  /// Launch control: while a cluster works on one tile, it asks for that of a cluster that has not started.
  void steal_tiles() {
    const Type word = builder_.getI32Type();
    const Type answer =
        sched::BufferType::get(kernel_.getContext(), sched::Space::response, builder_.getStringAttr(""), 1,
                               builder_.getStringAttr(""), 4, word);
    const Value channel = create_channel(kernel_, "next_tile", 2, answer, sched::Agent::launch_control,
                                         sched::Agent::threads, phase_.clusterSize() > 1);
    auto loop = scf::WhileOp::create(builder_, word, worker_.value(builder_));
    const Location location = named(domain_.getLoc(), "tile");
    const Value candidate = builder_.createBlock(&loop.getBefore(), {}, word, location)->getArgument(0);
    scf::ConditionOp::create(builder_, (Int(builder_, candidate) > -1).value(builder_), candidate);
    const Value tile = builder_.createBlock(&loop.getAfter(), {}, word, location)->getArgument(0);
    sched::RequestTileOp::create(builder_, sched::AcquireOp::create(builder_, answer, channel).getResult(0));
    sched::CommitOp::create(builder_, channel);
    inline_body(Int(builder_, tile));
    const Value next =
        sched::NextTileOp::create(builder_, sched::WaitOp::create(builder_, answer, channel).getResult(0));
    sched::ReleaseOp::create(builder_, channel);
    scf::YieldOp::create(builder_, next);
  }

  void hoist(Value value) {
    Operation* op = value.getDefiningOp();
    if (op == nullptr || !top_->isProperAncestor(op)) return;
    for (const Value operand : op->getOperands()) hoist(operand);
    op->moveBefore(top_);
  }

  Int common_blocks_of(scf::ForOp loop) {
    for (const Value bound : loop->getOperands().take_front(3)) hoist(bound);
    return blocks_of(builder_, loop);
  }

  /// A loop whose length differs from tile to tile is cut as if it had this many blocks. The square fits
  /// int32.
  Int nominal_blocks_of(scf::ForOp loop) {
    const Value most = bound_on_host(loop.getUpperBound());
    if (!most) return 1024;
    hoist(most);
    hoist(loop.getStep());
    return max(min(ceil_div(Int(builder_, most), Int(builder_, loop.getStep())), Int(32768)), Int(1));
  }

  /// With `nominal` blocks, the cuts are scaled to this tile's own length, which may leave a piece empty.
  void keep_piece(scf::ForOp loop, const Piece<Int>& piece, const std::optional<Int>& nominal) {
    const mlir::OpBuilder::InsertionGuard guard(builder_);
    builder_.setInsertionPoint(loop);
    if (!nominal) return keep_blocks(builder_, loop, piece.begin, piece.end);
    const Int own = blocks_of(builder_, loop).named("own_blocks");
    const auto scaled = [&](const Int& block) {
      return block * (own / *nominal) + block * (own % *nominal) / *nominal;
    };
    keep_blocks(builder_, loop, scaled(piece.begin), scaled(piece.end));
  }

  /// Runs through the groups once ahead, only to add up their tiles.
  Int count_all_groups() {
    if (!groups_) return count_;
    mlir::IRMapping mapping;
    auto ahead = llvm::cast<scf::ForOp>(builder_.clone(*groups_, mapping));
    mapping.lookup(domain_.getOperation())->erase();
    for (Operation* op : collect<Operation*>(ahead))
      if (isa<tile::ReportOp, sched::FenceOp>(op)) op->erase();
    const Int own = count_.number() ? count_ : Int(builder_, mapping.lookupOrDefault(count_.value(builder_)));
    carry(ahead, 0, [&](const Int& sum) { return sum + own; });
    builder_.setInsertionPoint(groups_);
    return Int(builder_, ahead.getResults().back()).named("all_tiles");
  }

  /// Opens the loop over this worker's pieces. Gives the piece, and the first tile of the current group.
  std::pair<Piece<Int>, Int> open_pieces(const Partition<Int>& partition) {
    const Int turns = partition.pieces_of(worker_);
    if (!groups_) return {partition.piece(worker_, open_loop(0, turns, 1, "turn")), 0};
    const Int first = carry(groups_, 0, [&](const Int& sum) { return sum + count_; }).named("first_tile");
    // Whole tiles come in order. The few pieces after them do not, so each late group looks at them all.
    const Int& cut = partition.first_cut_tile();
    const auto turn_of = [&](const Int& tile) { return ceil_div(max(tile - worker_, Int(0)), workers_); };
    const Int end = pick(first + count_ > cut, turns, turn_of(first + count_));
    const Piece<Int> piece = partition.piece(worker_, open_loop(turn_of(min(first, cut)), end, 1, "turn"));
    const Value here = within(piece.tile - first, count_).value(builder_, builder_.getI1Type());
    builder_.setInsertionPointToStart(scf::IfOp::create(builder_, here, false).thenBlock());
    return {piece, first};
  }

  void split(LaunchDescription& launch, int splits) {
    builder_.setInsertionPoint(top_);
    const SplittableLoop reduction = splittable_loop(domain_);
    scf::ForOp loop = reduction.loop;
    const bool alike = formula_of(loop.getLowerBound()) && formula_of(loop.getUpperBound());
    const Int blocks = (alike ? common_blocks_of(loop) : nominal_blocks_of(loop)).named("blocks");
    const Partition<Int> partition(count_all_groups(), blocks, workers_, splits,
                                   {cost_of_piece(loop), stacked_pieces(stack_size(reduction))});
    const auto [piece, first_tile] = open_pieces(partition);
    keep_piece(loop, piece, alike ? std::nullopt : std::optional(blocks));
    const int ctas = phase_.clusterSize();
    Int rank = 0;
    if (ctas > 1) {
      rank = Int(builder_, sched::RankOp::create(builder_, 1)) * phase_.clusterSide(0) +
             Int(builder_, sched::RankOp::create(builder_, 0));
    }
    const Int counter =
        ((piece.tile.named("tile") - partition.first_cut_tile()) * ctas + rank).named("counter");
    join_pieces(reduction,
                {.counter = counter.value(builder_),
                 .first_slot = (counter * partition.most_pieces()).named("first_slot").value(builder_),
                 .index = piece.index.named("piece").value(builder_),
                 .count = piece.count.named("pieces").value(builder_)});
    inline_body(piece.tile - first_tile);

    const Formula tiles = launch.clusters;
    const Formula resident = formula(Op::resident);
    const Formula ways = splits > 0 ? formula(splits) : resident;
    launch.clusters = formula(Op::minimum, formula(Op::multiply, tiles, ways), resident);
    const Formula cut = formula(Op::minimum, tiles, resident);
    launch.counter_count = formula(Op::multiply, cut, formula(ctas));
    // In slots, until `allocate-memory` knows their size.
    const Formula even = splits > 0 ? formula(Op::multiply, cut, ways) : resident;
    launch.partial_bytes =
        formula(Op::multiply, formula(Op::add, even, formula(Op::add, cut, cut)), formula(ctas));
  }

  int cost_of_piece(scf::ForOp loop) {
    int carried = 0;
    int loaded = 0;
    for (const Value result : loop.getResults()) carried += element_count(kernel_, result.getType());
    for (auto load : collect<tile::LoadOp>(loop)) loaded += element_count(kernel_, load.getType());
    return piece_cost(carried, std::max(loaded, 1));
  }

  tile::TilesOp domain_;
  scf::ForOp groups_;  ///< The loop around it, if there is one.
  Operation* top_;     ///< That loop or the domain, until `carry` replaces the loop.
  tile::KernelOp kernel_;
  tile::PhaseAttr phase_;
  Builder builder_;
  std::vector<TiledAxis> axes_;
  Int count_ = 1;
  Int worker_;
  Int workers_;
};

}  // namespace

void distribute_work(tile::KernelOp kernel) {
  for (auto domain : collect<tile::TilesOp>(kernel)) Distributor(domain).run();
  for (auto merge : collect<tile::MergeOp>(kernel)) {
    merge.replaceAllUsesWith(merge.getValues());
    merge.erase();
  }
  canonicalize(kernel);
}

}  // namespace kiln::compiler
