// The axis is taken a digit at a time, from the least significant. Going up, the elements that differ only in
// that digit are scanned, in registers, by shuffles or through shared memory, and their total goes on to the
// next digit. Going down, each such group takes in what came before it.
#include "compiler/lower/scan.h"

#include "compiler/analysis/staging.h"
#include "compiler/lower/tiles.h"
#include "compiler/lower/vectors.h"

namespace kiln::compiler {
namespace {

/// One element of each tile.
using Elements = SmallVector<Value>;

/// An array for each tile, in a layout that lacks the digits below some digit of the axis.
struct Level {
  Layout layout;
  Type shape;
  SmallVector<Value> arrays;
};

class Scanner {
 public:
  Scanner(ThreadCode& t, tile::CombineOp op) : t_(t), op_(op), axis_(op.getAxis().str()) {}

  void run() {
    const Layout whole = layout_of(op_.getValues()[0].getType());
    const std::vector<Digit> digits = whole.at(axis_).digits;
    std::vector<Level> parts{new_level(whole, op_.getScan() ? "scanned" : "part")};
    for (const auto [array, tile] : llvm::zip(parts[0].arrays, op_.getValues())) fill_array(t_, array, tile);
    for (std::size_t i = 0; i < digits.size(); ++i) {
      digit_ = digits[i];
      inclusive_ = i == 0;
      parts.push_back(new_level(without_lowest_digits(whole, axis_, i + 1), "total"));
      const auto step = digit_.in_registers() ? &Scanner::up_registers
                        : digit_.in_lanes()   ? &Scanner::up_lanes
                                              : &Scanner::up_warps;
      (this->*step)(parts[i], parts[i + 1]);
    }
    for (std::size_t i = digits.size(); op_.getScan() && i-- > 1;) {
      digit_ = digits[i - 1];
      inclusive_ = i == 1;
      down(parts[i], parts[i - 1]);
    }
    const std::size_t count = op_.getValues().size();
    for (const auto [i, result] : llvm::enumerate(op_.getResults()))
      t_.bind(result, (i < count ? parts.back() : parts.front()).arrays[i % count]);
  }

 private:
  Level new_level(const Layout& layout, StringRef name) {
    Level level{layout, with_layout(op_.getValues()[0].getType(), layout)};
    for (const Type type : op_.getValues().getTypes())
      level.arrays.push_back(t_.new_array(with_layout(type, layout), name));
    return level;
  }

  Elements get(const Level& level, const Registers& at) {
    return llvm::map_to_vector(level.arrays,
                               [&](Value array) { return t_.get(array, position(level.shape, at)); });
  }

  void set(const Level& level, const Registers& at, const Elements& values) {
    for (const auto [array, value] : llvm::zip(level.arrays, values))
      t_.set(array, position(level.shape, at), value);
  }

  Elements joint(const Elements& earlier, const Elements& later) {
    Block& body = *op_.getBody();
    for (const auto [argument, value] :
         llvm::zip(body.getArguments(), llvm::concat<const Value>(earlier, later)))
      t_.scalars[argument] = value;
    for (Operation& op : body.without_terminator()) lower_scalar(t_, &op);
    return llvm::map_to_vector(body.getTerminator()->getOperands(),
                               [&](Value value) { return t_.scalar(value); });
  }

  Elements choose(const Int& condition, const Elements& yes, const Elements& no) {
    Elements chosen;
    for (const auto [a, b] : llvm::zip(yes, no))
      chosen.push_back(arith::SelectOp::create(t_.builder, t_.truth(condition), a, b));
    return chosen;
  }

  /// Turns a place among `size` into its turn in the scan, and back.
  [[nodiscard]] Int turn(const Int& place, int size) {
    return op_.getBackward() ? Int(size - 1) - place : place;
  }
  Int own_place() { return t_.thread_part({axis_, {digit_}}); }

  /// `at` with another register along the axis.
  [[nodiscard]] Registers moved(Registers at, const Int& to) const {
    at[axis_] = to;
    return at;
  }

  // Each of these three leaves in `part` the prefixes within a group. The first of an exclusive scan is
  // unused.

  void up_registers(const Level& part, const Level& totals) {
    t_.for_each(totals.layout, [&](const Registers& group) {
      const auto member = [&](const Int& i) {
        return moved(group, (group.at(axis_) * digit_.size) + turn(i, digit_.size));
      };
      set(totals, group, get(part, member(0)));
      t_.repeat(digit_.size - 1, "r", [&](const Int& r) {
        const Elements before = get(totals, group);
        const Elements through = joint(before, get(part, member(r + 1)));
        if (op_.getScan()) set(part, member(r + 1), inclusive_ ? through : before);
        set(totals, group, through);
      });
    });
  }

  Elements shuffled(StringRef function, const Elements& values, const Int& by) {
    const Value all_lanes = t_.expression(t_.c_type("unsigned"), "0xffffffff");
    return llvm::map_to_vector(
        values, [&](Value value) { return t_.call(function, {all_lanes, value, by}, value.getType()); });
  }

  void up_lanes(const Level& part, const Level& totals) {
    const StringRef from_earlier = op_.getBackward() ? "__shfl_down_sync" : "__shfl_up_sync";
    const int stride = digit_.thread_stride;
    t_.for_each(part.layout, [&](const Registers& at) {
      t_.repeat(static_cast<int>(llvm::Log2_32(digit_.size)), "step", [&](const Int& step) {
        const Elements own = get(part, at);
        const Elements through = joint(shuffled(from_earlier, own, Int(stride) << step), own);
        set(part, at, choose((Int(1) << step) <= turn(own_place(), digit_.size), through, own));
      });
      const Int last = t_.lane() + ((turn(digit_.size - 1, digit_.size) - own_place()) * stride);
      set(totals, at, shuffled("__shfl_sync", get(part, at), last));
      if (op_.getScan() && !inclusive_) set(part, at, shuffled(from_earlier, get(part, at), stride));
    });
  }

  void up_warps(const Level& part, const Level& totals) {
    const auto addresses = [&](const Registers& at, const Int& place) {
      Int offset = 0;
      for (const AxisLayout& axis : totals.layout.axes())
        offset = (offset * axis.size()) + t_.coordinate(axis, at);
      SmallVector<Int> all;
      Int plane = t_.scratch();
      for (const Value array : part.arrays) {
        const Type element = llvm::cast<mlir::MemRefType>(array.getType()).getElementType();
        all.push_back(plane + (((offset * digit_.size) + place) * element_bytes(element)));
        plane = plane + plane_bytes(part.layout, element);
      }
      return all;
    };
    t_.when(t_.is_owner(part.layout), [&] {
      t_.for_each(part.layout, [&](const Registers& at) {
        for (const auto [to, value] : llvm::zip(addresses(at, own_place()), get(part, at)))
          store_shared(t_, to, value);
      });
    });
    t_.team_barrier();
    t_.for_each(part.layout, [&](const Registers& at) {
      const auto member = [&](const Int& i) {
        Elements values;
        for (const auto [from, tile] : llvm::zip(addresses(at, turn(i, digit_.size)), op_.getValues()))
          values.push_back(load_shared(t_, element_of(tile.getType()), from));
        return values;
      };
      set(totals, at, member(0));
      t_.repeat(digit_.size - 1, "w", [&](const Int& w) {
        const Elements before = get(totals, at);
        const Elements through = joint(before, member(w + 1));
        const Int is_own = w + 1 == turn(own_place(), digit_.size);
        if (op_.getScan()) set(part, at, choose(is_own, inclusive_ ? through : before, get(part, at)));
        set(totals, at, through);
      });
    });
    t_.team_barrier();
  }

  /// `groups` holds what comes before each group, except before the first.
  void down(const Level& groups, const Level& part) {
    const AxisLayout& above = groups.layout.at(axis_);
    t_.for_each(part.layout, [&](const Registers& at) {
      const Int index = at.at(axis_);
      const Registers group = digit_.in_registers() ? moved(at, index / digit_.size) : at;
      const Elements before = get(groups, group);
      const Elements own = get(part, at);
      Elements through = joint(before, own);
      if (!inclusive_)
        through = choose(turn(digit_.in_registers() ? index % digit_.size : own_place(), digit_.size) > 0,
                         through, before);
      set(part, at, choose(turn(t_.coordinate(above, group), above.size()) > 0, through, own));
    });
  }

  ThreadCode& t_;
  tile::CombineOp op_;
  std::string axis_;
  Digit digit_;
  bool inclusive_ = false;  ///< Whether a prefix of this digit takes in its own element.
};

}  // namespace

void lower(ThreadCode& t, tile::CombineOp combine) { Scanner(t, combine).run(); }

}  // namespace kiln::compiler
