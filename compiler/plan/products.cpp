#include "compiler/plan/products.h"

#include <algorithm>
#include <limits>

#include "compiler/plan/resources.h"

namespace kiln::compiler {
namespace {

using Mma = Schedule::Mma;

/// The rows that one instruction takes, which all its warps share.
int least_rows(MmaKind kind) { return std::array{4, 16, 64, 128}.at(static_cast<std::size_t>(kind)); }

/// Whether the kernel fixes both sides of an MMA at sizes that are too short for this instruction.
bool is_too_small(const KernelFacts& facts, const MmaFacts& mma, Mma instruction) {
  const auto misses = [&](int axis) {
    return facts.axes[axis].size % least_rows(kind_of(mma, instruction)) != 0;
  };
  return mma.scale_block == 0 && misses(mma.m) && misses(mma.n);
}

Mma instruction_of(const KernelFacts& facts, const Schedule& request, const Plan& plan, const MmaFacts& mma) {
  if (const auto own = request.own_mma.find(mma.index + 1); own != request.own_mma.end()) return own->second;
  if (request.mma || !is_too_small(facts, mma, plan.mma)) return plan.mma;
  // A small product need not cost the large ones their instruction.
  const auto small = [&](const MmaFacts& other) { return is_too_small(facts, other, plan.mma); };
  return std::ranges::all_of(facts.mmas, small) ? plan.mma : Mma::sync;
}

bool swaps(const KernelFacts& facts, const Schedule& request, const Plan& plan, const MmaFacts& mma) {
  if (const auto own = request.own_swap.find(mma.index + 1); own != request.own_swap.end())
    return own->second;
  if (request.swap || facts.mmas.size() == 1) return plan.swap;
  // Results with the same axes meet without a change of layout if they lie the same way round.
  if (mma.home != mma.index) return plan.mmas[mma.home].swap != (facts.mmas[mma.home].m == mma.n);
  const int rows = least_rows(plan.mmas[mma.index].kind);
  const auto fills = [&](bool swap) { return plan.sizes[swap ? mma.n : mma.m] % rows == 0; };
  return fills(plan.swap) || !fills(!plan.swap) ? plan.swap : !plan.swap;
}

/// Whether each warp already holds its own rows of the left operand, whole.
bool holds_rows(const KernelFacts& facts, const Plan& plan, const Product& product) {
  if (product.left.home < 0) return false;
  const Product maker(facts.mmas[product.left.home], plan);
  return maker.kind == product.kind && maker.row_axis == product.row_axis && maker.grid().columns == 1 &&
         maker.grid().rows == product.grid().rows;
}

/// Gives each computed operand in shared memory the first place that is free while it lives.
class Pool {
 public:
  explicit Pool(const KernelFacts& facts) : facts_(facts) {}

  int place(const MmaFacts& mma, const OperandFacts& operand, MmaKind kind, bool turned, double bytes) {
    const auto is_same = [&](const MmaFacts& other, const OperandFacts& theirs) {
      return theirs.value == operand.value && other.k == mma.k && other.team == mma.team;
    };
    for (const Tenant& tenant : tenants_)
      if (is_same(*tenant.mma, *tenant.operand) && tenant.kind == kind && tenant.turned == turned)
        return static_cast<int>(tenant.begin);
    Tenant own{&mma, &operand, kind, turned, operand.first_mma, operand.last_mma};
    for (const MmaFacts& other : facts_.mmas) {
      for (const OperandFacts* theirs : {&other.a, &other.b})
        if (is_same(other, *theirs)) own.last = std::max(own.last, theirs->last_mma);
    }
    // A wgmma still reads while the next one's operands are written, and tcgen05 has barriers of its own.
    const bool is_awaited = own.last + 1 < std::ssize(facts_.mmas) && facts_.mmas[own.last + 1].awaits_last;
    if (kind == MmaKind::wgmma && !is_awaited) ++own.last;
    if (kind == MmaKind::tcgen05) own = {&mma, &operand, kind, turned, 0, std::numeric_limits<int>::max()};
    for (const Tenant& other : tenants_) {
      const bool meets = other.mma->team != mma.team || (other.first <= own.last && own.first <= other.last);
      if (meets && other.begin < own.begin + bytes) own.begin = std::max(own.begin, other.end);
    }
    // No target has that much, so such a plan is refused.
    constexpr double plenty = 1 << 28;
    own.end = std::min(own.begin + bytes, plenty);
    tenants_.insert(std::ranges::upper_bound(tenants_, own.begin, {}, &Tenant::begin), own);
    bytes_ = std::max(bytes_, static_cast<int>(own.end));
    return static_cast<int>(own.begin);
  }

  [[nodiscard]] int bytes() const { return bytes_; }

 private:
  struct Tenant {
    const MmaFacts* mma;
    const OperandFacts* operand;
    MmaKind kind;
    bool turned;
    int first;  ///< The MMAs during which it lives.
    int last;
    double begin = 0;
    double end = 0;
  };

  const KernelFacts& facts_;
  std::vector<Tenant> tenants_;  ///< By address.
  int bytes_ = 0;
};

}  // namespace

Product::Product(const MmaFacts& mma, const Plan& plan)
    : own(plan.mmas[mma.index]),
      left(own.swap ? mma.b : mma.a),
      right(own.swap ? mma.a : mma.b),
      kind(own.kind),
      row_axis(own.swap ? mma.n : mma.m),
      column_axis(own.swap ? mma.m : mma.n),
      m(plan.sizes[row_axis]),
      n(plan.sizes[column_axis]),
      k(plan.sizes[mma.k]),
      element_bytes(size_of(mma.a.dtype)) {}

MmaKind kind_of(const MmaFacts& mma, Mma instruction) {
  if (mma.a.dtype == fp32) return MmaKind::fma;
  if (instruction == Mma::sync) return MmaKind::sync;
  return instruction == Mma::wgmma ? MmaKind::wgmma : MmaKind::tcgen05;
}

void arrange_mmas(const KernelFacts& facts, const Schedule& request, Plan& plan) {
  plan.mmas.assign(facts.mmas.size(), {});
  for (const MmaFacts& mma : facts.mmas) {
    MmaPlan& own = plan.mmas[mma.index];
    own.kind = kind_of(mma, instruction_of(facts, request, plan, mma));
    own.swap = swaps(facts, request, plan, mma);
    const Product product(mma, plan);
    own.grid = arrange_warps({own.kind, product.m, product.n, plan.warps, facts.whole_rows,
                              product.right.contiguous == product.column_axis});
  }
  Pool pool(facts);
  for (const MmaFacts& mma : facts.mmas) {
    MmaPlan& own = plan.mmas[mma.index];
    const Product product(mma, plan);
    const auto place = [&](const OperandFacts& operand, bool turned, double rows) {
      return pool.place(mma, operand, own.kind, turned,
                        buffer_bytes(rows * product.k * product.element_bytes));
    };
    // A late MMA has its left operand in registers, whatever that costs.
    const bool may_be_late = mma.ends_chain && own.kind == MmaKind::wgmma && !own.swap;
    const bool is_late = may_be_late && (request.overlap == true || request.turns == true);
    const bool in_registers = (own.kind == MmaKind::sync || own.kind == MmaKind::wgmma) &&
                              (product.left.recomputable || is_late || holds_rows(facts, plan, product));
    // Tensor cores transpose blocks of 16 by 16, and warpgroups divide such a buffer only between its panels.
    const int columns = product.grid().columns;
    own.left_turned = product.left.turns && !in_registers && product.m % 16 == 0;
    own.right_turned = product.right.turns &&
                       product.n % (own.kind == MmaKind::wgmma && columns > 1 ? 64 * columns : 16) == 0;
    if (product.left.transfer < 0 && !in_registers)
      own.left_offset = place(product.left, own.left_turned, product.m);
    if (product.right.transfer < 0) own.right_offset = place(product.right, own.right_turned, product.n);
    if (product.left.transfer >= 0 && (own.kind == MmaKind::sync || own.kind == MmaKind::wgmma)) {
      const TransferFacts& load = facts.transfers[product.left.transfer];
      own.shifted = load.shiftable && load.dense == mma.k;
    }
    own.can_be_late = may_be_late && in_registers;
  }
  plan.pool_bytes = pool.bytes();
}

bool crosses_threads(const KernelFacts& facts, const Plan& plan, const HandoverFacts& handover) {
  if (handover.from < 0 || handover.to < 0) return true;
  const Product from(facts.mmas[handover.from], plan);
  const Product to(facts.mmas[handover.to], plan);
  return !std::ranges::all_of(handover.axes, [&](int axis) {
    const auto is_dense = [&](const Product& one) {
      return one.kind == MmaKind::fma && (axis == one.row_axis ? one.left : one.right).contiguous == axis;
    };
    const bool alike =
        from.kind == to.kind && from.grid().rows == to.grid().rows && is_dense(from) == is_dense(to);
    return plan.sizes[axis] == 1 || (alike && (axis == from.row_axis) == (axis == to.row_axis));
  });
}

bool converts_left(const KernelFacts& facts, const Plan& plan, const Product& product) {
  // An accumulator's threads hold pairs of columns, as a left operand's do only with 16-bit elements.
  return product.left_in_registers() && !product.left.recomputable &&
         (product.element_bytes != 2 || !holds_rows(facts, plan, product));
}

}  // namespace kiln::compiler
