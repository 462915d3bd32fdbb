// A graph as plain data. The builder makes one, the rewrites turn it into another, and the executor runs
// that.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/launch_description.h"

namespace kiln::graph {

struct Callee;
class Constant;
using ConstantPointer = std::shared_ptr<const Constant>;

enum class Function : std::uint8_t {
  // Of two arguments.
  add,
  subtract,
  multiply,
  divide,
  remainder,
  minimum,
  maximum,
  power,
  bit_and,
  bit_or,
  bit_xor,
  less,
  less_equal,
  equal,
  // Of three.
  where,
  // Of one.
  cast,
  negate,
  abs,
  floor,
  round,
  exp,
  log,
  sqrt,
  sin,
  cos,
  tanh,
  erf,
  sigmoid,
  // Of one, along the node's axes.
  sum,
  product,
  largest,
  smallest,
};

std::string_view name_of(Function function);
std::optional<Function> find_function(std::string_view name);
constexpr bool is_reduction(Function function) { return function >= Function::sum; }

/// One function of a chain. Its result is rounded to `dtype`, so that fusing changes no rounding.
struct Step {
  Function function = Function::cast;
  DType dtype = fp32;
  std::vector<int> arguments;  ///< A chain numbers its inputs first, and then its steps.
};

/// The last step is the result.
using Chain = std::vector<Step>;

/// The operations of graph.td, which describes them.
enum class Kind : std::uint8_t {
  input,
  constant,
  pointwise,
  reduce,
  dot,
  attention,
  conv,
  pool,
  take,
  bag,
  scatter,
  scan,
  sort,
  gather,
  concat,
  call,
  result,
  slice,
  reshape,
  transpose,
  broadcast,
};

std::string_view name_of(Kind kind);
constexpr bool is_view(Kind kind) { return kind >= Kind::slice; }
constexpr bool is_product(Kind kind) { return kind == Kind::dot || kind == Kind::attention; }
constexpr bool is_window(Kind kind) { return kind == Kind::conv || kind == Kind::pool; }
/// Whether the chain of such a node goes on from its own result.
constexpr bool has_epilogue(Kind kind) { return kind >= Kind::dot && kind <= Kind::bag; }

/// What attention gives for a row whose softmax is undefined.
enum class Undefined : std::uint8_t {
  nan,
  zero_if_hidden,  ///< Zeros if all its scores are -infinity.
  zero,            ///< Also if one is NaN or infinity.
};

struct Node {
  Kind kind = Kind::input;
  DType dtype = fp32;
  Shape shape;
  /// input: its position. reduce, take, bag, scatter: the axes. scan, sort, gather, concat: the axis. conv,
  /// pool: a `Geometry`. slice: the axis, the start and the step. transpose: the permutation. result: its
  /// number, and its first row. attention: how many operands are its own, and an `Undefined`. dot: its parts,
  /// if it has several.
  Shape numbers;
  Chain chain;
  ConstantPointer constant;
  std::vector<int> operands;
  std::vector<std::string> names;  ///< Of the user's nodes that this one holds.
  /// pool, bag, scatter, scan: the reduction that joins elements. sort: which come first.
  std::optional<Function> join;
  std::shared_ptr<const Callee> callee;
  Chain scores;  ///< Of attention.

  /// Those after them belong to its epilogue. The node must have one.
  [[nodiscard]] std::size_t own_operands() const;

  /// Of a product: the runs of its columns that its epilogue combines.
  [[nodiscard]] std::int64_t parts() const { return kind == Kind::dot && !numbers.empty() ? numbers[0] : 1; }

  /// Such as "fp32[2,3]".
  [[nodiscard]] std::string type() const;
};

/// A window, with one number for each side of the image. The result's shape says how many places it takes.
struct Geometry {
  Shape size;
  Shape stride;
  Shape dilation;
  Shape padding;  ///< Before the first pixel.

  static Geometry of(const Shape& numbers);
  [[nodiscard]] Shape numbers() const;
  /// From the first tap to the last, with both.
  [[nodiscard]] std::int64_t span(std::size_t side) const { return (size[side] - 1) * dilation[side] + 1; }
};

/// Whether a convolution of these operands is a matrix product. If not, it is a sum for each element.
bool is_matrix_conv(const Shape& image, const Shape& filter, DType dtype);

/// What the builder did with sizes, beyond adding and multiplying them. It shows for which other sizes the
/// builder would have gone the same way.
struct Trail {
  /// An operation on two sizes; `constant`, for a size that must not change; or a constant that was read.
  struct Event {
    Formula::Op op = Formula::Op::constant;
    std::int64_t left = 0;
    std::int64_t right = 0;
    ConstantPointer read;
  };

  std::int64_t note(Formula::Op op, std::int64_t left, std::int64_t right) {
    return Formula::combine(op, left, events.emplace_back(Event{op, left, right}).right);
  }
  std::int64_t least(std::int64_t a, std::int64_t b) { return note(Formula::Op::minimum, a, b); }
  std::int64_t most(std::int64_t a, std::int64_t b) { return note(Formula::Op::maximum, a, b); }
  std::int64_t quotient(std::int64_t a, std::int64_t b) { return note(Formula::Op::divide, a, b); }
  void fix(std::int64_t size) { events.push_back({.left = size}); }
  void read(const ConstantPointer& constant) { events.push_back({.read = constant}); }

  std::vector<Event> events;
};

/// Each node comes after its operands.
struct Listing {
  std::vector<Node> nodes;
  std::vector<int> outputs;
  Trail trail;

  /// For each node, whether one of `roots` needs it.
  [[nodiscard]] std::vector<bool> needed_by(std::span<const int> roots) const;
};

std::int64_t count_of(const Shape& shape);

/// The numbers from `first` up to `end`.
Shape range(std::int64_t first, std::int64_t end);

/// What a reduction of no elements gives.
long double identity_of(Function function, DType dtype);

/// The shape to which both broadcast, if there is one.
std::optional<Shape> broadcast_shape(const Shape& a, const Shape& b);

/// What is wrong with a node that has these operands, or an empty string.
std::string fault_of(const Node& node, std::span<const Node> operands);

/// The first few names, in quotes.
std::string name_list(std::span<const std::string> names, std::size_t most = 4);

/// Such as "add, sigmoid, multiply".
std::string function_list(const Chain& chain);

}  // namespace kiln::graph
