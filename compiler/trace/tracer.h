// Records a user's function as tile IR while it runs.
#pragma once

#include <deque>

#include "compiler/compiler.h"
#include "compiler/dialect/integer.h"
#include "compiler/dialect/queries.h"
#include "kiln/language.h"

namespace kiln::compiler {

/// A size that the kernel made a constant.
struct SizeGuard {
  int argument = 0;
  int dimension = 0;
  std::int64_t size = 0;
};

/// A tile as the user sees it. In the IR, axes are in the order of their declaration and a transpose is
/// nothing.
struct Traced {
  Value value;
  SmallVector<int> axes;
  std::string spelling;  ///< Such as "a(m, k)", for messages.
};

struct TracedAxis {
  std::string name;
  tile::AxisKind kind = tile::AxisKind::parallel;
  int size = 0;
  Value start;  ///< Null once its loop has ended.
  Value extent;
  bool scalar = false;
  Value expected;  ///< Null unless the kernel states it, on the line `expected_at`.
  std::optional<Location> expected_at;
};

class Tracer {
 public:
  static constexpr int max_operations = 100'000;
  static constexpr std::size_t max_nesting = 256;

  Tracer(mlir::ModuleOp module, const Signature& signature, std::span<const Argument> arguments);
  ~Tracer();
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;

  /// The tracer of this thread, set to record at the user's line.
  static Tracer& at(const Here& here);
  static Tracer* current();

  /// While it lives, what Kiln composes from other operations is recorded at the user's line.
  class Line {
   public:
    explicit Line(const Here& here) : tracer(at(here)), was_held_(std::exchange(tracer.holds_line_, true)) {}
    ~Line() { tracer.holds_line_ = was_held_; }
    Line(const Line&) = delete;
    Line& operator=(const Line&) = delete;

    Tracer& tracer;

   private:
    bool was_held_;
  };

  tile::KernelOp finish();
  /// For the fingerprint: the finished kernel without the padding that only serves speed. Null if it has
  /// none.
  mlir::OwningOpRef<tile::KernelOp> take_as_released() { return std::move(as_released_); }
  [[nodiscard]] const std::vector<SizeGuard>& guards() const { return guards_; }
  [[nodiscard]] const std::vector<LaunchDescription::Scratch>& scratch() const { return scratch_; }

  Builder& builder() { return builder_; }
  [[noreturn]] void refuse(const std::string& message) const;
  /// Such as "a(m, k) is bf16[m, k]".
  [[nodiscard]] std::string describe(const Traced& tile, std::string_view fallback) const;

  // tracer.cpp
  Tile make(Traced value);
  Traced read(const Tile& tile);
  Traced read(const Operand& operand);
  void assign(Tile& tile, const Traced& value);
  static void copy(const Tile& from, Tile& to);
  static void drop(Tile& tile) noexcept;
  static bool is_literal(const Operand& operand) { return operand.literal_ != Operand::Literal::none; }

  // math.cpp
  Type type_for(ArrayRef<int> axes, DType dtype);
  Traced convert(const Traced& tile, DType dtype);
  Traced broadcast(const Traced& tile, ArrayRef<int> axes);
  Traced map(MathFunction function, ArrayRef<Traced> inputs, DType result, StringRef code = {});
  /// `tile` with `fill` in the lanes outside the domain of `axis`.
  Traced masked(const Traced& tile, int axis, const Operand& fill);
  Traced inside_domain(int axis);
  /// Refuses, in the name of `function`, a tile that lacks the axis.
  void require_axis(std::string_view function, const Traced& tile, int axis) const;

  // shapes.cpp
  /// `x` at `positions` within the tile along `axes`. The positions' axes stand where the first of those
  /// stood.
  Tile take(Traced x, ArrayRef<int> axes, ArrayRef<Traced> positions);
  /// How many lanes of the axis's tile can lie in the domain. Refuses an axis that the schedule sizes.
  [[nodiscard]] int fixed_length(std::string_view function, int axis) const;
  /// The extent of an axis that must come from `axis()`.
  [[nodiscard]] int whole_length(std::string_view function, int axis) const;

  // tensors.cpp
  Value parameter(int index) { return kernel_.getBody()->getArgument(index); }
  tile::ViewType view_type(const detail::View& view);
  int rank(const detail::View& view) { return static_cast<int>(spans(view.parameter_, view.joined_).size()); }
  void join(detail::View& view, int first, int last);
  /// `message` may have a `{}` for each side.
  void require(const Operand& left, const Operand& right, const std::string& message);
  /// An integer as int32. One that does not fit stays out of any range.
  Traced narrow_index(const Operand& operand, std::string_view role);
  Traced size(const detail::View& view, int dimension);
  int fixed_size(const detail::View& view, int dimension);
  static Place place(const detail::View& view, std::initializer_list<Operand> indices);
  static Tile load(const Place& place);
  /// An atomic gives the old elements.
  static Tile store(const Place& place, const Operand& value, std::optional<MathFunction> atomic,
                    const Operand* expected = nullptr);

  // scratch.cpp
  /// Gives the position of the new parameter.
  int add_scratch(DType dtype, std::initializer_list<Operand> sizes, std::string_view name);

  // loops.cpp
  [[nodiscard]] int id_of(const Axis& axis) const;
  [[nodiscard]] const TracedAxis& axis(int id) const { return axes_[id]; }
  Traced coordinates(int axis);
  Int step(int axis);
  Value integer(const Operand& operand, std::string_view role);
  /// The last value of a scalar that is known to count from 0 to a constant, or to be one.
  std::optional<std::int64_t> largest(const Operand& operand);
  Axis fixed_axis(int extent, std::string_view name);
  Axis twin(int axis, std::string_view name);
  std::vector<Axis> open(const detail::LoopDescription& loop);
  void close(const detail::LoopDescription& loop);
  void abandon(const Here& here);
  void when(const Operand& condition, const std::function<void()>& body);
  void repeat_while(const std::function<Tile()>& condition, const std::function<void()>& body,
                    const Here& here);
  /// Traces `body` into `block`, which may use the variables but assign none.
  void in_function(Block& block, llvm::function_ref<void()> body);

 private:
  struct Variable {
    Traced content;
    unsigned generation = 0;  ///< Tells apart the variables that have used this entry.
    std::string lost;         ///< Why it has no value.
  };

  /// A variable that a region may assign. Until the region ends, a placeholder stands for its value.
  struct Candidate {
    int variable = 0;
    unsigned generation = 0;
    Traced before;
    BlockArgument placeholder;
  };

  struct Region {
    Operation* holder = nullptr;  ///< Holds the body while it is traced.
    Block* body = nullptr;
    unsigned arguments = 0;  ///< The body's own, before the placeholders.
    std::vector<Candidate> candidates;
    SmallVector<int> axes;
    SmallVector<Value> bounds;
  };

  struct Addressing {
    SmallVector<Traced> indices;
    SmallVector<Value> limits;
    SmallVector<int> axes;
    std::string spelling;
  };

  // padding.cpp
  void pad_axes();
  /// Writes the sizes onto `kernel`, which `mapping` may have made a copy, and drops the masks that stay
  /// idle.
  void settle_axes(tile::KernelOp kernel, const mlir::IRMapping& mapping);

  Location location_of(const Here& here);
  void enter(Region region, Operation* holder, Block* body);
  std::vector<Candidate> assigned_in(Region& region, std::string_view what);
  void leave(Region& region, ArrayRef<Candidate> assigned, ValueRange results);
  scf::ForOp close_for(Region& region, ArrayRef<Candidate> assigned);
  void declare_merge(const detail::LoopDescription& loop, ArrayRef<Candidate> assigned, scf::ForOp op);
  Axis declare_axis(TracedAxis axis, std::string_view fallback);
  void expect(TracedAxis& axis, const Operand& usual);
  /// Writes each expected extent onto the kernel, as a formula for the host.
  void record_expectations();
  [[nodiscard]] Value origin(Value value) const;
  /// The argument's dimensions that make one of a view.
  struct Span {
    int first = 0;
    int last = 0;
  };
  SmallVector<Span> spans(int argument, unsigned joined);
  Span span_of(const detail::View& view, int dimension);
  Value length(int argument, Span span);
  Addressing address(const Place& place);

  // These two grow by each scratch tensor.
  Signature signature_;
  std::vector<Argument> arguments_;
  std::vector<LaunchDescription::Scratch> scratch_;
  Builder builder_;
  tile::KernelOp kernel_;
  Tracer* outer_;
  unsigned id_;
  int operations_ = 0;
  bool holds_line_ = false;
  std::deque<Variable> variables_;
  std::vector<int> unused_variables_;
  std::vector<TracedAxis> axes_;
  std::vector<Region> regions_;
  std::vector<SizeGuard> guards_;
  /// The masks along an `axis()` that fills its tile. They are needed only if `pad_axes` lengthens that tile.
  std::vector<std::pair<int, Operation*>> idle_masks_;
  mlir::OwningOpRef<tile::KernelOp> as_released_;
  std::optional<Location> abandoned_;
};

inline DType dtype_of(const Traced& tile) { return dtype_of(tile.value.getType()); }

/// The type in which math on these operands is done.
DType promoted(DType a, DType b = int32);

/// The least or the greatest value of a type.
Operand extreme_of(DType dtype, bool greatest);

/// Where several explicit roles compute, gives each MMA and each store its team.
void settle_roles(tile::KernelOp kernel);

}  // namespace kiln::compiler
