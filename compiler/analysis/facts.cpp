#include "compiler/analysis/facts.h"

#include <set>

#include "compiler/analysis/access.h"
#include "compiler/analysis/chains.h"
#include "compiler/analysis/explicit_roles.h"
#include "compiler/analysis/homes.h"
#include "compiler/analysis/interleavings.h"
#include "compiler/analysis/liveness.h"
#include "compiler/analysis/merges.h"
#include "compiler/analysis/pages.h"
#include "compiler/analysis/quotients.h"
#include "compiler/analysis/rereads.h"
#include "compiler/analysis/scalars.h"
#include "compiler/analysis/slopes.h"
#include "compiler/analysis/stencils.h"
#include "compiler/dialect/launch.h"
#include "compiler/plan/resources.h"
#include "kiln/error.h"

namespace kiln::compiler {
namespace {

/// The axis along which all full-sized loads that a tile is made of are dense, if they agree.
StringAttr dense_source_axis(Value tile) {
  llvm::SetVector<StringAttr> axes;
  depends_on(tile, [&](Value value) {
    auto load = value.getDefiningOp<tile::LoadOp>();
    const int dense = load ? load.getView().getType().getDense() : -1;
    if (dense >= 0 && axes_of(load.getType()) == axes_of(tile.getType()))
      axes.insert(quotient_of(load.getIndices()[dense]).value_or(Quotient()).axis);
    return false;
  });
  return axes.size() == 1 ? axes[0] : StringAttr();
}

/// Whether a team holds a tile: it comes from none of the other teams' MMAs.
bool is_held_by(Value tile, int team) {
  return !depends_on(tile, [&](Value value) {
    auto member = value.getDefiningOp<tile::TeamOpInterface>();
    return member && member.getTeamIndex() != team;
  });
}

bool is_mma_result(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    auto loop = dyn_cast<scf::ForOp>(argument.getOwner()->getParentOp());
    return loop && is_mma_result(loop.getTiedLoopInit(argument)->get());
  }
  if (auto loop = value.getDefiningOp<scf::ForOp>()) {
    const Value last = loop.getYieldedValues()[llvm::cast<mlir::OpResult>(value).getResultNumber()];
    return is_mma_result(last);
  }
  return isa<tile::MmaOp>(value.getDefiningOp());
}

/// Whether a kernel with no MMA only folds it into a loop's variable. `defer-sums` then crosses threads once.
bool is_deferred(tile::ReduceOp reduce) {
  auto sum = reduce->hasOneUse() ? dyn_cast<tile::MapOp>(*reduce->user_begin()) : tile::MapOp();
  return sum && sum.getFunction() == reduce.getFunction() && sum->hasOneUse() &&
         isa<scf::YieldOp>(*sum->user_begin()) && collect<tile::MmaOp>(kernel_of(reduce)).empty();
}

bool is_promoted(tile::MmaOp mma) {
  auto loop = dyn_cast<scf::ForOp>(mma->getParentOp());
  return loop && number_of(mma.getAcc()) && llvm::any_of(loop.getYieldedValues(), [&](Value next) {
           return next.getType() == mma.getType() && next.getDefiningOp<tile::MapOp>();
         });
}

class Survey {
 public:
  explicit Survey(tile::KernelOp kernel) : domain_(collect<tile::TilesOp>(kernel).front()), homes_(kernel) {
    for (const auto axis : kernel.getAxes().getAsRange<tile::AxisAttr>()) {
      indices_[axis.getName()] = static_cast<int>(facts_.axes.size());
      // An `each` of one trip, or one that was flattened, has no loop to give it another extent.
      const bool fixed = axis.getSize() != 0;
      facts_.axes.push_back({axis.getName().str(), axis.getKind() == tile::AxisKind::sequential,
                             axis.getSize(), fixed ? formula(axis.getSize()) : Formula(), fixed});
      facts_.axes.back().expected = formula_in(kernel, "expect." + axis.getName().str());
    }
    facts_.teams = declared_teams(kernel);
    add_domain();
    SmallVector<tile::MapOp> unpacks;
    for (Operation* op : collect<Operation*>(kernel)) {
      for (OpOperand& use : op->getOpOperands()) {
        if (const auto wanted = homes_.wanted_elsewhere(use))
          add_handover(op, use.get(), homes_.of(use.get()), *wanted);
      }
      llvm::TypeSwitch<Operation*>(op)
          .Case([&](scf::ForOp loop) { add_loop(loop); })
          .Case([&](tile::SliceOp slice) {
            add_handover(slice, slice.getValue(), -1, -1);
            facts_.whole_rows = true;
          })
          .Case([&](tile::LoadOp load) { add_transfer(load); })
          .Case([&](tile::StoreOp store) {
            add_transfer(store);
            if (store.getOld()) add_exchange(store, store.getShape(), element_bytes(store.getShape()));
          })
          .Case([&](tile::CombineOp combine) {
            int bytes = 0;
            for (const Type type : combine.getValues().getTypes()) bytes += element_bytes(type);
            add_exchange(combine, combine.getShape(), bytes);
          })
          .Case<tile::SortOp, tile::HistogramOp>(
              [&](auto own) { add_exchange(own, own.getType(), element_bytes(own.getType())); })
          .Case([&](tile::MmaOp mma) { add_mma(mma); })
          .Case([&](tile::MapOp map) {
            if (map.getFunction() == MathFunction::unpack) unpacks.push_back(map);
          })
          .Case([&](tile::ReduceOp reduce) {
            if (!is_deferred(reduce)) ++math(reduce, reduce.getShape()).reductions;
            facts_.reductions.push_back({tile_of(reduce), index_of(reduce.getAxisAttr()), homes_.of(reduce)});
            facts_.whole_rows = true;
          });
      if (auto work = dyn_cast<tile::CostOpInterface>(op))
        math(op, work.getShape()).instructions += work.getInstructions();
    }
    // Unpacked elements need no conversion, and for an MMA are scaled in pairs.
    for (auto unpack : unpacks) {
      int& instructions = math(unpack, unpack.getType()).instructions;
      instructions = std::max(instructions / 3, 4);
    }
    // A product is scaled and added in one instruction.
    for (auto mma : collect<tile::MmaOp>(kernel))
      if (promotion_of(mma) && facts_.mmas.size() == 1) math(mma, mma.getType()).instructions = 1;
    for (Reread& reread : rereads_in(kernel)) {
      facts_.transfers[transfers_.at(reread.first)].reread = true;
      for (const tile::LoadOp later : reread.later) facts_.transfers[transfers_.at(later)].repeated = true;
    }
    for (const Stencil& stencil : stencils_in(kernel)) add_stencil(stencil);
    for (const Interleaving& group : interleavings_in(kernel)) {
      for (const tile::StoreOp store : group.stores) {
        TransferFacts& transfer = facts_.transfers[transfers_.at(store)];
        transfer.dense = index_of(group.axis);
        transfer.alignment = group.alignment;
      }
    }
    for (auto loop : collect<scf::ForOp>(kernel)) add_chains(loop);
    add_live_tiles(kernel);
    facts_.staggers = !facts_.whole_rows && loop_of_mmas(kernel) != nullptr;
    facts_.alternates = facts_.mmas.size() == 1 && facts_.mmas[0].only_promoted &&
                        !facts_.mmas[0].loops.empty() && declared_roles(kernel).empty();
    add_split();
    add_spread();
  }

  KernelFacts take() { return std::move(facts_); }

 private:
  [[nodiscard]] int index_of(mlir::Attribute axis) const { return axis ? indices_.at(axis) : -1; }
  [[nodiscard]] int axis_of_loop(scf::ForOp loop) const { return index_of(loop_axis(loop)); }

  [[nodiscard]] Axes axes(Type type) const {
    Axes result;
    for (const StringAttr axis : axes_of(type)) result.push_back(index_of(axis));
    return result;
  }

  [[nodiscard]] TileFacts tile_of(Value value) const {
    return {axes(value.getType()), element_bytes(value.getType())};
  }

  [[nodiscard]] Axes loops_around(Operation* op) const {
    Axes loops;
    for (op = op->getParentOp(); op != nullptr && op != domain_; op = op->getParentOp()) {
      if (auto loop = dyn_cast<scf::ForOp>(op); loop && axis_of_loop(loop) >= 0)
        loops.push_back(axis_of_loop(loop));
    }
    return loops;
  }

  void add_extent(int axis, Value end) {
    if (axis < 0) return;
    facts_.axes[axis].exact = formula_of(end).has_value();
    if (const Value most = bound_on_host(end))
      facts_.axes[axis].extent = formula_of(most).value_or(Formula());
  }

  void add_loop(scf::ForOp loop) {
    if (axis_of_loop(loop) >= 0)
      facts_.axes[axis_of_loop(loop)].windowed = constant_of(loop.getLowerBound()) != 0;
    if (!loop->hasAttr("rounds")) return add_extent(axis_of_loop(loop), loop.getUpperBound());
    AxisFacts& axis = facts_.axes[axis_of_loop(loop)];
    axis.extent = formula_in(loop, "extent");
    axis.rounds = formula_in(loop, "rounds");
    axis.exact = true;
  }

  void add_chains(scf::ForOp loop) {
    if (auto chain = chain_of(loop); chain && loop_axis(loop))
      facts_.chained = facts_.mmas[homes_.of(chain->late)].ends_chain = true;
    for (unsigned index = 0; index < loop.getNumResults(); ++index) {
      const SmallVector<tile::MmaOp> sum = sum_of_mmas(loop, index);
      for (tile::MmaOp mma : sum) facts_.mmas[homes_.of(mma)].shares_sum = mma != sum.front();
    }
  }

  void add_handover(Operation* user, Value tile, int from, int to) {
    facts_.handovers.push_back(
        {{axes(tile.getType()), loops_around(user)}, element_bytes(tile.getType()), from, to});
  }

  /// For an operation that may pass as much as a whole tile through shared memory.
  void add_exchange(Operation* op, Type type, int bytes) {
    facts_.handovers.push_back({{axes(type), loops_around(op)}, bytes, -1, -1});
    facts_.whole_rows = true;
  }

  void add_live_tiles(tile::KernelOp kernel) {
    std::set<LiveTiles> distinct;
    for_each_live_set(kernel, [&](Operation* op, ArrayRef<Value> values) {
      LiveTiles live{.mma = isa<tile::MmaOp>(op) ? homes_.of(op->getResult(0)) : -1};
      for (int team = 0; team < facts_.teams; ++team) {
        live.tiles.clear();
        for (const Value value : values)
          if (facts_.teams == 1 || is_held_by(value, team)) live.tiles.push_back(tile_of(value));
        std::ranges::sort(live.tiles);
        distinct.insert(live);
      }
    });
    for (const LiveTiles& live : distinct) {
      const auto holds_more = [&](const LiveTiles& other) {
        return &other != &live && live.mma < 0 && std::ranges::includes(other.tiles, live.tiles);
      };
      if (std::ranges::none_of(distinct, holds_more)) facts_.live.push_back(live);
    }
  }

  void add_domain() {
    facts_.steered = controlled_by(&domain_.getBody()->front(), is_computed);
    facts_.countable = is_counted_at_launch(domain_);
    facts_.triangular = is_triangular(domain_);
    facts_.outer_loops = loops_around(domain_);
    for (const auto& [axis, extent] : llvm::zip(domain_.getAxes(), domain_.getExtents())) {
      facts_.domain.push_back(index_of(axis));
      add_extent(index_of(axis), extent);
    }
  }

  void add_transfer(Operation* op) {
    const TensorAccess access = TensorAccess::of(op);
    TransferFacts transfer;
    transfer.axes = axes(access.shape);
    transfer.loops = loops_around(op);
    transfer.argument = static_cast<int>(llvm::cast<BlockArgument>(access.view).getArgNumber());
    transfer.element_bytes = element_bytes(access.type());
    transfer.dense = index_of(access.dense_axis());
    transfer.alignment = access.row_alignment();
    if (auto store = dyn_cast<tile::StoreOp>(op)) {
      transfer.store = true;
      transfer.box = fits_tma(store);
      transfer.shiftable = is_stageable(store);
    }
    if (auto load = dyn_cast<tile::LoadOp>(op)) {
      add_quotients(load, transfer);
      transfer.slots = static_cast<int>(load.getSlots().value_or(0));
      transfer.preloadable = is_preloadable(load);
      transfer.box |= transfer.preloadable;
    }
    if (auto store = dyn_cast<tile::StoreOp>(op);
        access.type().getAlignment() < tma_alignment && !(store && store.getAtomic())) {
      for (const int dimension : access.flat_dimensions())
        transfer.flat_axes.push_back(index_of(range_axis(access.indices[dimension])));
    }
    // A loop of unknown length is taken to run over the tensor that it indexes.
    for (const auto& [dimension, index] : llvm::enumerate(access.indices)) {
      for (const int axis : axes(index.getType())) {
        Formula& extent = facts_.axes[axis].extent;
        if (extent.steps.empty())
          extent = formula(Formula::Op::size, transfer.argument, static_cast<int>(dimension));
      }
    }
    transfers_[op] = static_cast<int>(facts_.transfers.size());
    facts_.transfers.push_back(std::move(transfer));
  }

  void add_stencil(const Stencil& stencil) {
    const auto facts_of_tap = [&](const Stencil::Tap& tap) -> TransferFacts& {
      return facts_.transfers[transfers_.at(tap.load)];
    };
    for (const Stencil::Tap& tap : stencil.taps) {
      facts_of_tap(tap).flat_axes.clear();
      facts_of_tap(tap).windowed = true;
    }
    // Those that may come through a ring count one by one.
    if (llvm::any_of(llvm::map_range(stencil.taps, facts_of_tap), std::mem_fn(&TransferFacts::fetchable)))
      return;
    for (const Stencil::Tap& tap : stencil.taps) facts_of_tap(tap).taps = 0;
    TransferFacts& first = facts_of_tap(stencil.taps[0]);
    first.taps = static_cast<int>(stencil.taps.size());
    const tile::ViewType view = TensorAccess::of(stencil.taps[0].load).type();
    for (const auto& [dimension, side] : llvm::enumerate(stencil.sides)) {
      if (!side.axis) continue;
      first.sides.push_back({index_of(side.axis), side.step, side.span(), side.share});
      if (std::cmp_not_equal(dimension, view.getDense())) continue;
      first.dense = index_of(side.axis);
      // A tile that is long enough starts a quotient at a whole vector too.
      first.alignment = side.share > 1 && side.divisor >= 16 ? view.getAlignment() : stencil.row_alignment();
    }
    std::ranges::sort(first.sides, {},
                      [&](const SideFacts& side) { return std::pair(side.axis == first.dense, side.axis); });
  }

  void add_quotients(tile::LoadOp load, TransferFacts& transfer) {
    for (const StringAttr axis : axes_of(load.getType()))
      transfer.divisors.push_back(divisor_along(load, axis));
    const tile::ViewType view = load.getView().getType();
    const auto dense = view.getDense() < 0 ? std::nullopt : quotient_of(load.getIndices()[view.getDense()]);
    transfer.scales = is_scales(load);
    if (transfer.scales && !transfer.axes.empty()) transfer.contiguous = transfer.axes.back();
    transfer.fetchable = is_fetchable(load);
    if (!dense || (!transfer.scales && !transfer.fetchable)) return;
    transfer.beside_mma = is_beside_mma(load);
    transfer.by_rows = transfer.beside_mma && transfer.axes.size() == 1 &&
                       llvm::all_of(load->getBlock()->getOps<tile::MmaOp>(),
                                    [&](tile::MmaOp mma) { return mma.getMAttr() == dense->axis; });
    transfer.dense = index_of(dense->axis);
    if (dense->divisor > 8) transfer.fetched_from = shortest_fetch(dense->divisor, element_bytes(view));
    const bool is_aligned = !transfer.scales && known_divisor(dense->start) * element_bytes(view) >= 16;
    transfer.alignment = std::min(view.getAlignment(), is_aligned ? 16 : 4);
    if (transfer.scales) transfer.contiguous = transfer.dense;
    transfer.box = is_aligned && !is_gather(load) && llvm::all_of(load.getLimits(), is_map_limit);
    if (!transfer.box && !transfer.scales) add_pages(load, transfer);
  }

  void add_pages(tile::LoadOp load, TransferFacts& transfer) {
    const std::optional<Pages> pages = Pages::of(TensorAccess::of(load));
    if (pages && pages->rows_in(8) > 0)
      transfer.pages = {index_of(pages->axis), pages->length, pages->is_cut};
  }

  /// Where MMAs read a load in several ways, all must suit TMA.
  void add_reader(tile::LoadOp load, StringRef contiguous, StringAttr k, TransferFacts& transfer) {
    const bool is_first = transfer.contiguous < 0;
    transfer.contiguous = index_of(StringAttr::get(load.getContext(), contiguous));
    transfer.box = (is_first || transfer.box) && fits_tma(load, contiguous);
    transfer.shiftable |= is_shiftable(load, k);
    transfer.fetchable &= transfer.contiguous == transfer.dense;
    if (is_first) add_pages(load, transfer);
    if (transfer.box || !fits_pages(load, contiguous) || is_read_plain(load)) transfer.pages.reset();
  }

  OperandFacts operand(tile::MmaOp mma, Value value, StringAttr side) {
    const StringAttr k = mma.getKAttr();
    const StringRef contiguous = contiguous_axis(value, side, k);
    OperandFacts result{.dtype = dtype_of(value.getType()),
                        .contiguous = index_of(side == contiguous ? side : k)};
    if (auto load = staged_load(value)) {
      result.transfer = transfers_.at(load);
      add_reader(load, contiguous, k, facts_.transfers[result.transfer]);
      return result;
    }
    facts_.whole_rows = true;
    result.axes = axes(value.getType());
    result.value = operands_.try_emplace(value, operands_.size() + 1).first->second;
    result.recomputable = homes_.is_recomputable(value);
    result.home = homes_.of(value);
    result.turns = (result.recomputable || result.home < 0) && element_bytes(value.getType()) == 2 &&
                   dense_source_axis(value) == side;
    const auto inside = collect<tile::MmaOp>(value.getParentBlock()->findAncestorOpInBlock(*mma));
    result.first_mma = homes_.of(tile::MmaOp(inside.front()));
    result.last_mma = homes_.of(tile::MmaOp(inside.back()));
    return result;
  }

  /// Whether the warps stop in an MMA's loop, to reduce or to compute an operand.
  static bool is_beside_math(tile::MmaOp mma) {
    return llvm::any_of(collect<Operation*>(mma->getParentOp()), [](Operation* op) {
      auto other = dyn_cast<tile::MmaOp>(op);
      return other ? !staged_load(other.getA()) || !staged_load(other.getB())
                   : isa<tile::SliceOp, tile::HistogramOp>(op) || op->hasTrait<tile::KeepsLayout>();
    });
  }

  bool follows_rows(tile::MmaOp mma) {
    const auto* const place = llvm::find(domain_.getAxes(), mma.getMAttr());
    if (place == domain_.getAxes().end()) return false;
    const auto is_row = [&](Value value) {
      return value == domain_.getBody()->getArgument(place - domain_.getAxes().begin());
    };
    return depends_on(mma.getB(), is_row) || controlled_by(mma, is_row);
  }

  void add_mma(tile::MmaOp op) {
    const auto is_made_of_last = [&](Value operand) {
      while (llvm::isa_and_present<tile::MapOp, tile::SliceOp>(operand.getDefiningOp())) {
        const auto inputs = llvm::filter_to_vector(operand.getDefiningOp()->getOperands(), [](Value input) {
          return is_tile(input) && is_float(dtype_of(input.getType()));
        });
        if (inputs.size() != 1) return false;
        operand = inputs[0];
      }
      return operand == last_mma_;
    };
    const MmaFacts mma{
        .index = static_cast<int>(facts_.mmas.size()),
        .team = static_cast<int>(op.getTeam().value_or(0)),
        .home = homes_.covering(op.getType()),
        .m = index_of(op.getMAttr()),
        .n = index_of(op.getNAttr()),
        .k = index_of(op.getKAttr()),
        .a = operand(op, op.getA(), op.getMAttr()),
        .b = operand(op, op.getB(), op.getNAttr()),
        .loops = loops_around(op),
        .continues = is_mma_result(op.getAcc()),
        .promoted = is_promoted(op),
        .only_promoted = promotion_of(op) && staged_load(op.getA()) && staged_load(op.getB()),
        .awaits_last = last_mma_ && llvm::any_of(op->getOperands().take_front(2), is_made_of_last),
        .beside_math = is_beside_math(op),
        .steered = controlled_by(op, is_computed),
        .follows_rows = follows_rows(op),
        .scale_block = op.getScales().empty()
                           ? 0
                           : divisor_along(op.getScales()[0].getDefiningOp<tile::LoadOp>(), op.getK()),
        .line = line_of(op.getLoc())};
    for (const Type type : op->getOperandTypes()) {
      for (const int axis : axes(type)) {
        const bool own = axis == mma.m || axis == mma.n || axis == mma.k;
        if (!own && !llvm::is_contained(facts_.batch, axis)) facts_.batch.push_back(axis);
      }
    }
    facts_.mmas.push_back(mma);
    last_mma_ = op;
  }

  MathFacts& math(Operation* op, Type type) {
    const Occurrence place{axes(type), loops_around(op)};
    for (MathFacts& entry : facts_.math) {
      if (entry.axes == place.axes && entry.loops == place.loops) return entry;
    }
    return facts_.math.emplace_back(MathFacts{place});
  }

  void add_split() {
    try {
      const SplittableLoop reduction = splittable_loop(domain_);
      scf::ForOp loop = reduction.loop;
      facts_.stacks_pieces = !stacked_types(reduction).empty();
      facts_.split_axis = axis_of_loop(loop);
      for (const Type type : loop.getResultTypes()) {
        if (axes_of(type).size() > facts_.carried.size()) facts_.carried = axes(type);
      }
    } catch (const UserError& error) {
      facts_.why_no_split = error.what();
    }
  }

  void add_spread() {
    try {
      const SharedWork work = shared_work(domain_);
      for (const scf::ForOp sweep : work.sweeps) facts_.spread_axes.push_back(axis_of_loop(sweep));
      for (const SplittableLoop& reduction : work.reductions) {
        facts_.spread_axes.push_back(axis_of_loop(reduction.loop));
        for (const Type type : reduction.loop->getResultTypes()) facts_.sent.push_back(axes(type));
      }
      facts_.all_receive = work.all_receive();
    } catch (const UserError& error) {
      facts_.why_no_spread = error.what();
    }
  }

  tile::TilesOp domain_;
  Homes homes_;
  KernelFacts facts_;
  Value last_mma_;
  llvm::DenseMap<Value, int> operands_;
  llvm::DenseMap<mlir::Attribute, int> indices_;
  llvm::DenseMap<Operation*, int> transfers_;
};

}  // namespace

KernelFacts facts_of(tile::KernelOp kernel) { return Survey(kernel).take(); }

}  // namespace kiln::compiler
