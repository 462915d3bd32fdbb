#include "compiler/lower/joined_phases.h"

#include <map>
#include <set>

#include "compiler/analysis/scalars.h"
#include "compiler/dialect/launch.h"
#include "compiler/emit/cuda.h"
#include "compiler/lower/fences.h"
#include "compiler/lower/tcgen05.h"
#include "compiler/lower/tickets.h"
#include "kiln/error.h"

namespace kiln::compiler {
namespace {

using Op = Formula::Op;
using Kind = KernelParameter::Kind;

/// Tickets and counters have 32 bits, and each worker draws one ticket past the last.
constexpr std::int64_t most_tickets = std::int64_t{1} << 30;

Formula operator+(const Formula& a, const Formula& b) {
  return a.steps.empty() || b.steps.empty() ? (a.steps.empty() ? b : a) : formula(Op::add, a, b);
}
Formula operator*(const Formula& a, const Formula& b) { return formula(Op::multiply, a, b); }

Formula trips_of(const LaunchDescription::Loop& loop) {
  const Formula length = formula(Op::maximum, formula(Op::subtract, loop.to, loop.from), formula(0));
  return formula(Op::divide, length + formula(loop.stride - 1), formula(loop.stride));
}

std::vector<int> axes_of(const Wait& wait) {
  std::vector<int> axes;
  for (const Link& link : wait.links) axes.push_back(link.theirs);
  return axes;
}

/// What a phase has of the launch's grid and workspace.
struct Share {
  LaunchDescription own;
  Formula ctas;
  bool awaited = false;  ///< Some phase waits for all its tiles.
  /// Where the counters start that count its finished tiles by their places along some axes.
  std::map<std::vector<int>, Formula> tables;
  Formula split_counters;
  Formula partials;
  Value dealt;  ///< In a loop: the variable that counts its tickets of earlier trips.
};

class Joiner : Code {
 public:
  explicit Joiner(JoinedLaunch& launch)
      : Code(launch.phases[0].code),
        launch_(launch),
        is_ordered_(!launch.loops.empty() || llvm::any_of(launch.phases, [](const JoinedPhase& phase) {
          return !phase.waits.empty();
        })) {
    for (const JoinedPhase& phase : launch.phases) shares_.push_back({launch_of(phase.code)});
    lay_out_workspace();
    size_grid();
  }

  thread::KernelOp run() {
    const int threads = shares_[0].own.threads;
    kernel_ = thread::KernelOp::create(
        builder, launch_.title, "", threads, 1, launch_.shared_bytes + worker_shared_bytes, ArrayRef<int>(),
        encode(builder.getContext(), whole_), builder.getArrayAttr({}), mlir::IntegerAttr());
    builder.setInsertionPointToEnd(&kernel_.getRegion().emplaceBlock());
    builder.setLoc(builder.getUnknownLoc());
    thread_ = integer(expression(i32(), "(int)threadIdx.x"));
    if (!whole_.counter_count.steps.empty())
      counters_ = parameter("counters", c_type("unsigned*"), KernelParameter{Kind::counters});
    const Int warp = thread_ / warp_size;
    // A worker that must wait for tensor memory holds no ticket meanwhile.
    if (launch_.tensor_columns > 0) {
      const Value result =
          expression(i32(), "(int)__cvta_generic_to_shared($0)", in_shared(launch_.tensor_address()));
      allocate_tensor_memory(*this, warp, integer(result), launch_.tensor_columns, 1);
    }
    is_ordered_ ? add_by_tickets() : add_side_by_side();
    if (launch_.tensor_columns > 0) {
      const Value address = expression(i32(), "*$0", in_shared(launch_.tensor_address()));
      free_tensor_memory(*this, warp, integer(address), launch_.tensor_columns, 1);
    }
    finish();
    return kernel_;
  }

 private:
  void add_by_tickets() {
    if (whole_.dependent) {
      follow_kernel(*this, sched::FenceKind::previous_kernel);
      follow_kernel(*this, sched::FenceKind::next_kernel);
    }
    ticket_ = variable("ticket", i32(), {}, draw());
    first_ = variable("first_ticket", i32(), {}, value_of(0));
    for (auto [index, share] : llvm::enumerate(shares_)) {
      const auto repeats = [&](const auto& loop) { return holds(loop, index); };
      if (share.awaited && llvm::any_of(launch_.loops, repeats))
        share.dealt = variable(fmt::format("phase{}_dealt", index + 1), i32(), {}, value_of(0));
    }
    add_phases(launch_.loops, 0, static_cast<int>(shares_.size()));
    call(tickets::leave, {counters_, number("counter_count", whole_.counter_count)});
  }

  /// No tile waits for another, so the phases' grids simply follow each other.
  void add_side_by_side() {
    if (whole_.dependent && !launch_.has_roles) follow_kernel(*this, sched::FenceKind::next_kernel);
    Int cta = integer(expression(i32(), "(int)blockIdx.x"));
    const mlir::OpBuilder::InsertionGuard guard(builder);
    for (int phase = 0; phase < std::ssize(shares_); ++phase) {
      comment(fmt::format("phase {}, at {}", phase + 1, launch_.phases[phase].line));
      auto branch = scf::IfOp::create(builder, truth(cta.named("cta") < ctas_of(phase)), true);
      branch->setAttr(prelude_namespace, builder.getStringAttr(fmt::format("phase{}", phase + 1)));
      builder.setInsertionPointToStart(branch.thenBlock());
      add_cta(phase, cta);
      builder.setInsertionPointToStart(branch.elseBlock());
      cta = cta - ctas_of(phase);
    }
    wait(0, {});
  }

  void lay_out_workspace() {
    const auto splits = [](const Share& share) { return !share.own.counter_count.steps.empty(); };
    if (is_ordered_ || llvm::any_of(shares_, splits))
      whole_.counter_count = formula(is_ordered_ ? tickets::line_words * (std::ssize(shares_) + 1) : 0);
    const auto take_counters = [&](const Formula& count) {
      return std::exchange(whole_.counter_count, whole_.counter_count + count);
    };
    for (const JoinedPhase& phase : launch_.phases) {
      for (const Wait& wait : phase.waits) {
        Share& other = shares_[wait.phase];
        other.awaited |= wait.links.empty();
        if (wait.links.empty() || other.tables.contains(axes_of(wait))) continue;
        Formula places = formula(1);
        for (const Link& link : wait.links)
          places = places * launch_.phases[wait.phase].raster[link.theirs].count;
        other.tables[axes_of(wait)] = take_counters(places);
      }
    }
    for (Share& share : shares_) {
      if (share.own.counter_count.steps.empty()) continue;
      share.split_counters = take_counters(share.own.counter_count);
      // Each slot of a split is a multiple of 16 bytes only by chance.
      const Formula lines = formula(Op::divide, share.own.partial_bytes + formula(255), formula(256));
      share.partials = std::exchange(whole_.partial_bytes, whole_.partial_bytes + lines * formula(256));
    }
  }

  void size_grid() {
    Formula widest;
    Formula all;
    whole_.dependent = true;
    for (auto [index, phase, share] : llvm::enumerate(launch_.phases, shares_)) {
      share.ctas = phase.serial ? formula(1) : share.own.clusters;
      Formula own = formula(Op::maximum, share.ctas, formula(1));
      widest = widest + own;
      for (const LaunchDescription::Loop& loop : launch_.loops)
        if (holds(loop, index)) own = own * trips_of(loop);
      all = all + own;
      llvm::append_range(whole_.requirements, share.own.requirements);
      if (!is_ordered_) llvm::append_range(whole_.unchanging, share.own.unchanging);
      whole_.dependent &= share.own.dependent;
      if (share.own.sms > 0 && !phase.serial)
        whole_.sms = whole_.sms == 0 ? share.own.sms : std::min(whole_.sms, share.own.sms);
    }
    whole_.clusters = is_ordered_ ? formula(Op::minimum, widest, formula(Op::resident)) : widest;
    if (launch_.tensor_columns > 0) whole_.ctas_per_sm = tensor_columns_per_sm / launch_.tensor_columns;
    whole_.requirements.push_back(
        {formula(Op::maximum, all, formula(most_tickets)), formula(most_tickets),
         launch_.phases[0].line + ": the phases have {} tiles in all, but launches=one takes up to {}; use "
                                  "launches=several"});
  }

  Value parameter(StringRef name, Type type, mlir::DictionaryAttr source) {
    Value& known = parameters_[{source, type}];
    if (known) return known;
    Builder at_top = Builder::atBlockBegin(builder.getUnknownLoc(), kernel_.getBody());
    if (last_parameter_ != nullptr) at_top.setInsertionPointAfter(last_parameter_);
    known = thread::ParameterOp::create(at_top, type, name, source);
    last_parameter_ = known.getDefiningOp();
    return known;
  }

  Value parameter(StringRef name, Type type, const KernelParameter& source) {
    return parameter(name, type, encode(builder.getContext(), source));
  }

  /// What the host computes.
  Int number(const std::string& name, const Formula& value, Kind kind = Kind::int32) {
    const auto varies = [](const Formula::Step& step) {
      return step.op >= Op::size && step.op <= Op::resident;
    };
    if (llvm::none_of(value.steps, varies)) return value.evaluate({});
    return integer(parameter(name, builder.getIntegerType(kind == Kind::int32 ? 32 : 64), {kind, 0, value}));
  }

  Int number(int phase, const std::string& name, const Formula& value, Kind kind = Kind::int32) {
    return number(fmt::format("phase{}_{}", phase + 1, name), value, kind);
  }

  Value in_shared(int offset) { return apply(c_type("int*"), use(tickets::worker_memory), {offset}); }

  Value draw() {
    const Value slot = in_shared(launch_.shared_bytes);
    return call(use(tickets::draw), {counters_, slot}, i32());
  }

  Int ctas_of(int phase) { return number(phase, "ctas", shares_[phase].ctas); }
  /// A phase with no CTA still has a ticket, so that waiting for it implies what it waits for.
  Int tickets_of(int phase) { return max(ctas_of(phase), Int(1)); }
  Int count_along(int phase, int axis) {
    return number(phase, fmt::format("tiles{}", axis), launch_.phases[phase].raster[axis].count);
  }
  Value done_counter(int phase) { return offset(counters_, tickets::line_words * (phase + 1)); }

  Value table_entry(int phase, const std::vector<int>& axes, ArrayRef<Int> places) {
    Int entry = 0;
    for (const auto& [axis, place] : llvm::zip(axes, places))
      entry = entry * count_along(phase, axis) + place;
    return offset(counters_, number(phase, "table", shares_[phase].tables.at(axes)) + entry);
  }

  Int open_loop(const Int& from, const Int& to, int step, StringRef name) {
    auto loop = scf::ForOp::create(builder, value_of(from), value_of(to), value_of(step));
    loop->setAttr("unroll", builder.getI32IntegerAttr(1));
    builder.setInsertionPointToStart(loop.getBody());
    return integer(named(loop.getInductionVar(), name));
  }

  void add_phases(ArrayRef<LaunchDescription::Loop> loops, int first, int end) {
    for (int phase = first; phase < end;) {
      const auto* loop = std::ranges::find(loops, phase, &LaunchDescription::Loop::first);
      if (loop == loops.end()) {
        add_phase(phase++);
        continue;
      }
      const mlir::OpBuilder::InsertionGuard guard(builder);
      const Int from = number("first_trip", loop->from);
      counts_[loop->argument] = open_loop(from, number("trips", loop->to), loop->stride, "trip");
      add_phases({loop + 1, loops.end()}, phase, loop->end);
      phase = loop->end;
    }
  }

  void add_phase(int phase) {
    comment(fmt::format("phase {}, at {}", phase + 1, launch_.phases[phase].line));
    const Int own = tickets_of(phase);
    has_waited_ = variable("has_waited", builder.getI1Type(), {}, truth(0));
    const auto worker = [&] { return integer(get(ticket_)) - integer(get(first_)); };
    {
      const mlir::OpBuilder::InsertionGuard guard(builder);
      auto loop = scf::WhileOp::create(builder, mlir::TypeRange(), ValueRange());
      builder.createBlock(&loop.getBefore());
      scf::ConditionOp::create(builder, truth(worker() < own), ValueRange());
      builder.createBlock(&loop.getAfter());
      const Int cta = worker().named("cta");
      auto branch = scf::IfOp::create(builder, truth(cta < ctas_of(phase)), true);
      branch->setAttr(prelude_namespace, builder.getStringAttr(fmt::format("phase{}", phase + 1)));
      scf::YieldOp::create(builder);
      builder.setInsertionPointToStart(branch.thenBlock());
      add_cta(phase, cta);
      if (ctas_of(phase).number().value_or(0) < 1) {
        builder.setInsertionPointToStart(branch.elseBlock());
        wait(phase, {});
        signal(phase, {});
      }
    }
    set(first_, {}, value_of(integer(get(first_)) + own));
    if (const Value dealt = shares_[phase].dealt) set(dealt, {}, value_of(integer(get(dealt)) + own));
  }

  /// Empty unless a wait needs it.
  SmallVector<Int> place_of(int phase, const Int& cta) {
    const JoinedPhase& own = launch_.phases[phase];
    const auto is_linked = [](const Wait& wait) { return !wait.links.empty(); };
    if (shares_[phase].tables.empty() && llvm::none_of(own.waits, is_linked)) return {};
    SmallVector<Int> counts;
    for (int axis = 0; axis < std::ssize(own.raster); ++axis)
      counts.push_back(max(count_along(phase, axis), Int(1)));
    SmallVector<Int> place = position_of(cta, counts, own.group);
    for (auto [position, axis, count] : llvm::zip(place, own.raster, counts))
      position = (axis.backward ? count - 1 - position : position).named("place");
    return place;
  }

  Value stand_in_for(int phase, thread::ParameterOp own, const KernelParameter& source, const Int& cta) {
    const Share& share = shares_[phase];
    if (source.kind == Kind::counters)
      return offset(counters_, number(phase, "counters", share.split_counters));
    if (source.kind == Kind::partials) {
      const Value all = parameter(own.getTitle(), own.getType(), own.getSource());
      return offset(all, number(phase, "partials", share.partials, Kind::int64));
    }
    if (source.formula.steps.size() == 1 && source.formula.steps[0].op == Op::integer) {
      const auto argument = static_cast<int>(source.formula.steps[0].value);
      if (argument == launch_.phases[phase].worker) return value_of(cta);
      if (argument == launch_.phases[phase].worker + 1) return value_of(ctas_of(phase));
      if (counts_.contains(argument)) return counts_.at(argument).widened().value(builder, own.getType());
    }
    return parameter(own.getTitle(), own.getType(), own.getSource());
  }

  void add_cta(int phase, const Int& cta) {
    JoinedPhase& own = launch_.phases[phase];
    const SmallVector<Int> place = place_of(phase, cta);
    const auto parameters = llvm::to_vector(own.code.getBody()->getOps<thread::ParameterOp>());
    for (auto [op, source] : llvm::zip_equal(parameters, shares_[phase].own.parameters)) {
      thread::ParameterOp old = op;
      if (!old->use_empty()) old.replaceAllUsesWith(stand_in_for(phase, old, source, cta));
      old.erase();
    }
    const auto marks = llvm::filter_to_vector(collect<thread::CallOp>(own.code), [](thread::CallOp op) {
      return op.getCallee() == await_earlier_tiles;
    });
    if (marks.size() != (launch_.has_roles ? 0 : 1))
      throw InternalError(own.line + ": this phase has no single place to wait");
    builder.getInsertionBlock()->getOperations().splice(builder.getInsertionPoint(),
                                                        own.code.getBody()->getOperations());
    for (thread::CallOp mark : marks) {
      const mlir::OpBuilder::InsertionGuard guard(builder);
      builder.setInsertionPoint(mark);
      wait(phase, place);
      mark.erase();
    }
    if (!is_ordered_) return;
    comment("The tile is done.");
    if (own.stores_by_tma) call(tickets::complete_stores);
    // A later tile that uses TMA has such a fence of its own, after its wait.
    if (uses_tma(own)) call(tickets::fence_proxies);
    if (!own.barriers.empty()) {
      call("__syncthreads");
      when(thread_ == 0, [&] {
        for (const auto& [first, count] : own.barriers)
          call(tickets::invalidate_barriers, {in_shared(first), count});
      });
    }
    signal(phase, place);
  }

  static bool uses_tma(const JoinedPhase& phase) { return phase.stores_by_tma || !phase.barriers.empty(); }

  /// The threads share out the counters of all places that the links allow.
  void wait_for_tiles(const Wait& wait, ArrayRef<Int> place) {
    SmallVector<Int> firsts;
    SmallVector<Int> lengths;
    Int all = 1;
    for (const Link& link : wait.links) {
      const Int start = place[link.ours].widened() * link.our_pitch;
      const auto first_from = [&](std::int64_t shift) {
        const Int wide = max(start + (shift + link.their_pitch - 1), Int(0)) / link.their_pitch;
        const Value least =
            min(wide, count_along(wait.phase, link.theirs).widened()).value(builder, builder.getI64Type());
        return integer(builder.createOrFold<arith::TruncIOp>(i32(), least));
      };
      firsts.push_back(first_from(link.low).named("first_needed"));
      lengths.push_back((first_from(link.high + 1) - firsts.back()).named("needed"));
      all = all * lengths.back();
    }
    Int tiles = 1;
    const std::vector<int> axes = axes_of(wait);
    for (int axis = 0; axis < std::ssize(launch_.phases[wait.phase].raster); ++axis)
      if (!llvm::is_contained(axes, axis)) tiles = tiles * count_along(wait.phase, axis);

    const mlir::OpBuilder::InsertionGuard guard(builder);
    Int rest = open_loop(thread_, all, shares_[0].own.threads, "awaited");
    for (std::size_t i = firsts.size(); i-- > 0;) {
      const Int length = max(lengths[i], Int(1));
      firsts[i] = firsts[i] + (i == 0 ? rest : rest % length);
      rest = rest / length;
    }
    call(tickets::await, {table_entry(wait.phase, axes, firsts), tiles});
  }

  /// Its barrier also keeps the next ticket from overwriting one that a thread has yet to read.
  void wait(int phase, ArrayRef<Int> place) {
    if (!is_ordered_) {
      if (whole_.dependent) follow_kernel(*this, sched::FenceKind::previous_kernel);
      return;
    }
    // Each wait for a whole phase has a warp of its own. A worker makes it once, since the answer would queue
    // behind the next tile's early loads, and hold up its others.
    int poller = 0;
    for (const Wait& wait : launch_.phases[phase].waits) {
      if (!wait.links.empty()) {
        if (!place.empty()) wait_for_tiles(wait, place);
        continue;
      }
      const Value dealt = shares_[wait.phase].dealt;
      when(thread_ == (poller++ * warp_size) % shares_[0].own.threads && integer(get(has_waited_)) == 0, [&] {
        call(tickets::await,
             {done_counter(wait.phase), dealt ? integer(get(dealt)) : tickets_of(wait.phase)});
      });
    }
    set(has_waited_, {}, truth(1));
    call("__syncthreads");
    if (uses_tma(launch_.phases[phase])) call(tickets::fence_proxies);
  }

  /// Later tiles wait for the signal, so it does not queue behind the draw, which another warp makes.
  void signal(int phase, ArrayRef<Int> place) {
    if (shares_[phase].awaited || (!place.empty() && !shares_[phase].tables.empty())) {
      call("__syncthreads");
      when(thread_ == 0, [&] {
        if (shares_[phase].awaited) call(tickets::signal, done_counter(phase));
        if (place.empty()) return;
        for (const auto& [axes, start] : shares_[phase].tables) {
          const auto places = llvm::map_to_vector(axes, [&](int axis) { return place[axis]; });
          call(tickets::signal, table_entry(phase, axes, places));
        }
      });
    }
    set(ticket_, {}, draw());
  }

  /// Two phases may define one wrapper differently, so each has a namespace for those that only it uses.
  void finish() {
    std::vector<std::string> definitions;
    std::set<int> features;
    for (const Wrapper& wrapper : prelude()) {
      definitions.push_back(wrapper.definition);
      if (wrapper.feature) features.insert(static_cast<int>(*wrapper.feature));
    }
    std::vector<std::string> spaces;
    std::string summary = "for all phases in one launch";
    for (auto [index, phase] : llvm::enumerate(launch_.phases)) {
      spaces.push_back(fmt::format("namespace phase{} {{", index + 1));
      for (const StringRef text : phase.code.getPrelude().getAsValueRange<StringAttr>()) {
        // The kernel's parameters need this type.
        const bool is_shared = text.starts_with("struct") && text.contains(" TensorMap {");
        if (!llvm::is_contained(definitions, text)) (is_shared ? definitions : spaces).push_back(text.str());
      }
      spaces.push_back(fmt::format("}}  // namespace phase{}", index + 1));
      features.insert(phase.code.getFeatures().begin(), phase.code.getFeatures().end());
      summary += fmt::format("\nphase {} {}", index + 1, phase.code.getSummary().str());
      if (phase.code.getCtas()) kernel_.setCtas(1);
    }
    llvm::append_range(definitions, spaces);
    kernel_.setPreludeAttr(
        builder.getStrArrayAttr(SmallVector<StringRef>(definitions.begin(), definitions.end())));
    kernel_.setFeatures(SmallVector<int>(features.begin(), features.end()));
    kernel_.setSummary(summary);
  }

  JoinedLaunch& launch_;
  bool is_ordered_;  ///< Some tile may wait for another.
  std::vector<Share> shares_;
  LaunchDescription whole_;
  thread::KernelOp kernel_;
  llvm::DenseMap<std::pair<mlir::Attribute, Type>, Value> parameters_;
  Operation* last_parameter_ = nullptr;
  Int thread_;
  Value counters_;
  Value ticket_;
  Value has_waited_;           ///< For an earlier tile of the same phase and trip.
  Value first_;                ///< The first ticket of the phase that the worker has come to.
  std::map<int, Int> counts_;  ///< Of the loops, by their arguments.
};

}  // namespace

thread::KernelOp join_phases(JoinedLaunch& launch) { return Joiner(launch).run(); }

}  // namespace kiln::compiler
