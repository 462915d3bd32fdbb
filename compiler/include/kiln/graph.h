// Whole models: a graph of tensor operations, built here or read from ONNX, which Kiln fuses into a few
// kernels.
#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <source_location>
#include <span>
#include <string>
#include <vector>

#include "kiln/kernel.h"

namespace kiln::graph {

class Builder;
class Planned;
class Source;
struct CustomOperators;

/// An input or an output of a graph.
struct Port {
  std::string name;
  DType dtype = fp32;
  Shape shape;                     ///< -1 where the size is symbolic or unknown.
  std::vector<std::string> sizes;  ///< By dimension: the name of a symbolic size, or nothing.
  /// An input from whose values the model computes a shape. They are read on the host at every run.
  bool gives_shape = false;

  /// Such as "x: fp32[batch,64]".
  [[nodiscard]] std::string str() const;
};

/// A tensor in a graph that is being built.
class Value {
 public:
  Value() = default;

  [[nodiscard]] DType dtype() const;
  [[nodiscard]] Shape shape() const;
  [[nodiscard]] int rank() const { return static_cast<int>(shape().size()); }
  /// A negative dimension counts from the end.
  [[nodiscard]] std::int64_t size(int dimension) const;

 private:
  friend class Builder;
  std::shared_ptr<Builder> builder_;
  int node_ = 0;
};

/// A value, or a number that takes the type of the value beside it, with the line on which it was written.
class Operand {
 public:
  using Here = std::source_location;

  // NOLINTBEGIN(google-explicit-constructor)
  Operand(Value value, Here here = Here::current()) : value_(std::move(value)), here_(here) {}
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Operand(Number number, Here here = Here::current())
      : number_(static_cast<long double>(number)), here_(here) {}
  // NOLINTEND(google-explicit-constructor)

 private:
  friend class Builder;
  Value value_;
  std::optional<long double> number_;
  Here here_;
};

/// What a model computes. Copies share their nodes.
class Graph {
 public:
  using Here = std::source_location;

  /// An empty graph, to be built by one thread.
  Graph();

  /// Reads an ONNX model and its external weight files. Throws `UserError`, which lists every unsupported
  /// node.
  static Graph from_onnx(const std::filesystem::path& path);
  /// With operators of your own, which <kiln/graph_layers.h> describes.
  static Graph from_onnx(const std::filesystem::path& path, const CustomOperators& operators);

  Value input(const std::string& name, DType dtype, const Shape& shape, Here here = Here::current());
  /// Copies a tensor in the host's memory.
  Value constant(const Tensor& host, Here here = Here::current());
  /// A constant of another graph. The two share its elements.
  Value constant(const Value& other, Here here = Here::current());
  /// `values` has the last dimension fastest. A single value fills the tensor.
  Value constant(DType dtype, const Shape& shape, const std::vector<double>& values,
                 Here here = Here::current());
  void output(const std::string& name, const Operand& value);

  /// Names the nodes that are built from now on, in messages and explanations. Without a name they go by
  /// their file and line.
  void label(const std::string& name);

  [[nodiscard]] std::vector<Port> inputs() const;
  /// As declared. `Plan::outputs` has the sizes for given inputs.
  [[nodiscard]] std::vector<Port> outputs() const;

  /// The inputs of an ONNX model that have an initializer. They are constants, and not among `inputs()`.
  [[nodiscard]] std::vector<Port> optional_inputs() const;
  /// The same graph with these optional inputs after its own. The two share their weights.
  [[nodiscard]] Graph with_inputs(const std::vector<std::string>& names) const;

  /// The files that it was read from: an ONNX model, and then those of its external weights.
  [[nodiscard]] std::vector<std::filesystem::path> files() const;

 private:
  friend class Model;
  Builder& builder();

  std::shared_ptr<Source> source_;
};

// Elementwise math broadcasts as NumPy does. Both sides must have one type; comparisons give `boolean`.
Value operator+(const Operand& a, const Operand& b);
Value operator-(const Operand& a, const Operand& b);
Value operator*(const Operand& a, const Operand& b);
/// Integer `/` and `%` round toward zero.
Value operator/(const Operand& a, const Operand& b);
Value operator%(const Operand& a, const Operand& b);
/// On integers these work on bits, and on `boolean` they are logic.
Value operator&(const Operand& a, const Operand& b);
Value operator|(const Operand& a, const Operand& b);
Value operator^(const Operand& a, const Operand& b);
Value operator<(const Operand& a, const Operand& b);
Value operator<=(const Operand& a, const Operand& b);
Value operator>(const Operand& a, const Operand& b);
Value operator>=(const Operand& a, const Operand& b);
Value equal(const Operand& a, const Operand& b);
Value operator-(const Operand& x);
Value operator!(const Operand& x);
Value maximum(const Operand& a, const Operand& b);
Value minimum(const Operand& a, const Operand& b);
/// The exponent may have a type of its own.
Value pow(const Operand& base, const Operand& exponent);
Value where(const Operand& condition, const Operand& yes, const Operand& no);
Value cast(const Operand& x, DType dtype);

Value abs(const Operand& x);
Value floor(const Operand& x);
/// To the nearest whole number, and from a half to the even one.
Value round(const Operand& x);
Value exp(const Operand& x);
Value log(const Operand& x);
Value sqrt(const Operand& x);
Value sin(const Operand& x);
Value cos(const Operand& x);
Value tanh(const Operand& x);
Value erf(const Operand& x);
Value sigmoid(const Operand& x);
Value relu(const Operand& x);
Value silu(const Operand& x);
Value gelu(const Operand& x);

/// As NumPy's `matmul`: leading dimensions broadcast, and a vector counts as a row or a column.
Value matmul(const Operand& a, const Operand& b);

// Reductions keep each of `axes`, with size 1. Here and below, a negative axis counts from the end.
Value reduce_sum(const Operand& x, const Shape& axes);
Value reduce_mean(const Operand& x, const Shape& axes);
Value reduce_max(const Operand& x, const Shape& axes);
Value reduce_min(const Operand& x, const Shape& axes);
Value reduce_product(const Operand& x, const Shape& axes);
Value softmax(const Operand& x, int axis = -1);
/// Normalizes over `axis` and all after it, in fp32.
Value layer_norm(const Operand& x, const Operand& scale, const Operand& bias, double epsilon = 1e-5,
                 int axis = -1);

/// `begin`, `end` and `step` are read as in Python's `x[begin:end:step]`.
Value slice(const Operand& x, int axis, std::int64_t begin, std::int64_t end, std::int64_t step = 1);
std::vector<Value> split(const Operand& x, int axis, const Shape& sizes);
Value concat(const std::vector<Value>& parts, int axis, Operand::Here here = Operand::Here::current());
/// One size may be -1.
Value reshape(const Operand& x, const Shape& shape);
Value transpose(const Operand& x, const Shape& permutation);
Value squeeze(const Operand& x, const Shape& axes);
/// `axes` are positions in the result.
Value unsqueeze(const Operand& x, const Shape& axes);
Value expand(const Operand& x, const Shape& shape);
/// As NumPy's `take`. An index outside the tensor is refused if it is a constant, and otherwise reads 0.
Value gather(const Operand& x, const Operand& indices, int axis = 0);

/// The values that a symbolic size may take.
struct Range {
  std::int64_t least = 1;
  std::int64_t most = 1;
  /// The kernels are chosen for it first. By default it lies midway on a scale of logarithms.
  std::optional<std::int64_t> usual;

  /// Reads "8", "1..64" or "1..64:8". Throws `UserError`.
  static Range parse(std::string_view text);
};

struct Options {
  /// fp16, bf16 or tf32: the type to which the operands of fp32 products are rounded. Nothing else changes.
  DType dtype = fp32;
  /// If not, each operation that computes gets a launch of its own.
  bool fuse = true;
  /// A product of at most this many rows is computed by sums along K, and not by `mma`.
  int vector_rows = 2;
  /// Schedule keys to pin, by the number of the launch.
  std::map<int, std::string> schedules;
  /// The file of tuning records, as for `Kernel::with_records`.
  std::optional<std::string> records;
  /// By default, `default_device()`.
  std::shared_ptr<Device> device;
  /// By the names of symbolic sizes. Within these, a new size needs no planning and no compiling.
  std::map<std::string, Range> ranges;
  /// With `ranges` and in an engine: each output that appends to an input, or scatters into it, is written in
  /// place. Otherwise that follows from the tensors of each plan.
  bool in_place = false;
  /// If not, small launches are not joined into one with several phases.
  bool join = true;
  /// Tiny launches are joined even where one needs the other's result. On Hopper that takes the GPU longer.
  bool chain = false;
  /// fp32 convolutions round their operands to tf32 whatever `dtype` is, as cuDNN's do in PyTorch.
  bool tf32_convolutions = false;
};

/// One kernel launch of a plan.
struct Launch {
  std::string summary;             ///< What it computes.
  std::vector<std::string> nodes;  ///< The names of the nodes that it holds.
  Kernel kernel;
  /// With pointers that are aligned as the real ones, but not valid: enough for `kernel.source` and
  /// `compile`.
  std::vector<Argument> arguments;
};

/// A graph that is rewritten and laid out for inputs of certain sizes. Copies share it, and any number of
/// threads may use it at once.
class Plan {
 public:
  [[nodiscard]] const std::vector<Port>& inputs() const;
  [[nodiscard]] const std::vector<Port>& outputs() const;
  [[nodiscard]] const std::vector<Launch>& launches() const;
  /// The memory that holds all intermediate values. Each stream, and each capture, gets its own.
  [[nodiscard]] std::size_t buffer_bytes() const;
  [[nodiscard]] double rewrite_seconds() const;

  /// The rewrites that fired, the near misses and the launches. The last line is "launches: N".
  [[nodiscard]] std::string explain() const;
  enum class Stage : std::uint8_t { before, after };
  [[nodiscard]] std::string graphviz(Stage stage) const;
  [[nodiscard]] std::string ir(Stage stage) const;

  /// Packs the weights and compiles the kernels, which the first run does otherwise. Call it before a
  /// capture.
  void load() const;

  /// Puts the launches on `stream`, and on a GPU returns before they have run. The tensors are the caller's,
  /// in the order of `inputs()` and `outputs()`, and lie as the plan's did. From the second run on the same
  /// memory, the launches go as one CUDA graph. Throws `UserError` before anything is written.
  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs, Stream stream = nullptr) const;

  /// Runs once, and tunes each launch on the values that reach it. Returns a ranking for each.
  std::vector<Tuning> tune(std::span<const Tensor> inputs,  // NOLINT(modernize-use-nodiscard)
                           const TuneOptions& options = {}) const;

  /// The outputs as the host computes them from the graph before any rewrite: each operation in float64 or
  /// better, and rounded to its type. Slow.
  [[nodiscard]] std::vector<HostArray> reference(std::span<const Tensor> inputs) const;

 private:
  friend class Model;
  explicit Plan(std::shared_ptr<Planned> planned) : planned_(std::move(planned)) {}

  std::shared_ptr<Planned> planned_;
};

/// A graph on a device. Its plans share the kernels and the packed weights. Copies share all that, and any
/// number of threads may use them at once.
class Model {
 public:
  explicit Model(const Graph& graph, Options options = {});

  /// The plan for inputs of these sizes and strides, in the order of `graph().inputs()`. It reads only
  /// inputs that give a shape. Without `ranges` it compiles nothing, and the last 64 plans are kept, and all
  /// that were captured. With them, the first compiles for all sizes.
  [[nodiscard]] Plan plan(std::span<const Tensor> inputs) const;
  /// The same for outputs with any strides. An output may start where an input does: a cache that the model
  /// appends to then grows in place, and any other such output is written after the input's last use.
  [[nodiscard]] Plan plan(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const;
  /// The plan for row-major inputs, with these values of the symbolic sizes.
  [[nodiscard]] Plan plan(const Sizes& sizes = {}) const;

  /// Packs the weights, and compiles for all sizes within the ranges, of which each symbolic size needs one.
  void load() const;
  /// Writes the same as an engine for `target`, which <kiln/engine.h> runs. Needs no GPU.
  void save(const std::filesystem::path& path, Target target) const;

  /// Runs on the default stream, into new arrays. `inputs` may also have optional ones.
  std::map<std::string, Array> operator()(const std::map<std::string, Array>& inputs) const;

  /// A model of another graph with the same options. The two share their kernels and packed weights, so this
  /// suits graphs that were built for different sizes.
  [[nodiscard]] Model with_graph(const Graph& graph) const;

  [[nodiscard]] const Graph& graph() const;
  [[nodiscard]] const std::shared_ptr<Device>& device() const;

 private:
  friend class Planned;
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace kiln::graph
