// More operations of a graph: windows, indexing, resampling, norms, quantization and kernels of your own.
// Images are [batch, channels, sides...]; Kiln chooses how they lie in memory.
#pragma once

#include <array>
#include <functional>
#include <string_view>
#include <variant>

#include "kiln/graph.h"

namespace kiln::graph {

/// A window that slides over the one to three sides of an image. Each list has a number for each side, or is
/// empty: then strides and dilations are 1, the padding is 0, and a convolution's size is its filter's.
struct Window {
  Shape size;
  Shape stride;
  Shape dilation;
  Shape before;  ///< The padding.
  Shape after;
  bool round_up = false;  ///< A last place counts although it reaches past the padding.
};

/// `filter` is [outputs, channels of a group, size...], so the number of groups follows from the shapes.
/// `bias` is [outputs], and is added before the sum is rounded.
Value conv(const Operand& x, const Operand& filter, const Window& window = {},
           const std::optional<Value>& bias = {});
/// `filter` is [channels, outputs of a group, size...]. The padding is cut from the result, and a negative
/// one extends it.
Value conv_transpose(const Operand& x, const Operand& filter, const Window& window = {},
                     const std::optional<Value>& bias = {}, std::int64_t groups = 1);
Value max_pool(const Operand& x, const Window& window);
Value sum_pool(const Operand& x, const Window& window);
Value average_pool(const Operand& x, const Window& window, bool count_padding = false);

/// What lies outside a tensor. `reflect` does not repeat the edge.
enum class Border : std::uint8_t { constant, edge, reflect, wrap };

/// `before` and `after` have a number for each axis, and a negative one cuts.
Value pad(const Operand& x, const Shape& before, const Shape& after, Border border = Border::constant,
          const Operand& value = 0);

// Below, a negative index counts from the end. One that is out of range reads 0, or writes nothing.

/// Reads `x` at an index for each of `axes`. The indices and the other axes of `x` broadcast to the result,
/// which has the rank of `x`: `take(x, {1}, {i})` is `y[a, b] = x[a, i[a, b]]`.
Value take(const Operand& x, const Shape& axes, const std::vector<Value>& indices);
/// The last axis of `indices` holds coordinates in `x`, after the `batch` axes that the two share.
Value gather_nd(const Operand& x, const Operand& indices, int batch = 0);

/// How several elements become one.
enum class Join : std::uint8_t { replace, sum, mean, product, max, min };

/// `x`, with `updates` where `take` would read them. With `replace`, no two may have the same place.
Value scatter(const Operand& x, const Shape& axes, const std::vector<Value>& indices, const Operand& updates,
              Join join = Join::replace);
/// The same, where `gather_nd` would read them.
Value scatter_nd(const Operand& x, const Operand& indices, const Operand& updates, Join join = Join::replace);

/// Row b joins `table[indices[i]] * weights[i]` for i from `begin[b]` up to `end[b]`. The mean of none is 0.
Value embedding_bag(const Operand& table, const Operand& indices, const Operand& begin, const Operand& end,
                    Join join = Join::sum, const std::optional<Value>& weights = {});

/// True where the coordinate along a new axis of size `depth` is the index.
Value one_hot(const Operand& indices, std::int64_t depth, int axis = -1);
Value cumsum(const Operand& x, int axis);
Value cumprod(const Operand& x, int axis);
/// The `k` largest or smallest elements in stable order, and their int64 positions. NaN is the largest.
std::array<Value, 2> top_k(const Operand& x, std::int64_t k, int axis = -1, bool largest = true);

enum class Interpolation : std::uint8_t { nearest, linear, cubic };

/// One axis of `resize`.
struct Stretch {
  int axis = 0;
  std::int64_t size = 0;
  double scale = 0;  ///< If not 0, it places the samples, and not the ratio of the sizes.
  double from = 0;   ///< For `Alignment::crop`: the part that is sampled, in fractions of the axis.
  double to = 1;
};

struct Resampling {
  /// Which points of the input and the result coincide.
  enum class Alignment : std::uint8_t {
    edges,           ///< The outer edges of the first pixels.
    edges_or_first,  ///< The same, but a single sample is the first pixel.
    middles,         ///< The middles of the axes.
    corners,         ///< The centres of the first and of the last pixels.
    origins,         ///< The centres of the first pixels.
    crop,
  };
  enum class Rounding : std::uint8_t { half_down, half_up, down, up };

  Interpolation mode = Interpolation::nearest;
  Alignment alignment = Alignment::edges;
  Rounding rounding = Rounding::half_down;  ///< Of `nearest`.
  double cubic_slope = -0.75;
  bool antialias = false;
  bool exclude_outside = false;  ///< Taps outside the input get no weight. Otherwise they read its edge.
  double outside = 0;            ///< What a crop has outside the input.
};

Value resize(const Operand& x, const std::vector<Stretch>& axes, const Resampling& how = {});
/// `grid` is [batch, sides of the result..., coordinates], from -1 to 1 and with the last side's first.
Value grid_sample(const Operand& x, const Operand& grid, Interpolation mode = Interpolation::linear,
                  Border border = Border::constant, bool align_corners = false);

/// Normalizes each of `groups` runs of channels, in fp32. `scale` and `bias` are [channels].
Value group_norm(const Operand& x, std::int64_t groups, const Operand& scale, const Operand& bias,
                 double epsilon = 1e-5);

/// As NumPy's.
Value einsum(std::string_view equation, const std::vector<Value>& operands,
             Operand::Here here = Operand::Here::current());

/// Rotates pairs along the last axis: neighbours if `interleaved`, and otherwise those of its two halves.
/// `cos` and `sin` have an angle for each pair, and the elements after those pairs stay.
Value rotary_embedding(const Operand& x, const Operand& cos, const Operand& sin, bool interleaved = false);

/// A real number is `(stored - zero) * scale`. The two have one element, or one for each coordinate of
/// `axis`, or with `block` the tensor's shape with one for each block along `axis`.
struct Quantization {
  Value scale;
  std::optional<Value> zero;
  int axis = 1;
  std::int64_t block = 0;
  int bits = 8;  ///< Of an integer in a byte, only this many count: 2, 4 or 8.
};

/// Rounds to nearest even and saturates.
Value quantize(const Operand& x, const Quantization& how, DType dtype);
/// The result has the type `dtype`, or else the scale's. If it is a constant matrix, a product with it on the
/// right loads the stored numbers, and scales them itself.
Value dequantize(const Operand& x, const Quantization& how, std::optional<DType> dtype = {});
/// Each byte of the last axis as its 8 / `bits` unsigned fields, from the low bits up.
Value unpack_bits(const Operand& bytes, int bits);

/// What a kernel is to write into an `Out` parameter.
struct NewTensor {
  DType dtype = fp32;
  Shape shape;
};
/// A value for `In` and `InOut`, a `NewTensor` for `Out`, and a number for `Scalar`.
using KernelArgument = std::variant<Value, NewTensor, std::int64_t, double>;

/// Makes a node of any kernel, which is given row-major tensors. Returns what it wrote, in the order of its
/// parameters. It must write the whole of each `Out`, and works on a copy of each `InOut`.
std::vector<Value> call_kernel(const Kernel& kernel, const std::vector<KernelArgument>& arguments,
                               Operand::Here here = Operand::Here::current());

/// A node of an ONNX model, as a custom operator sees it.
struct CustomNode {
  using Attribute = std::variant<std::int64_t, double, std::string, Shape, std::vector<double>>;

  std::vector<std::optional<Value>> inputs;
  std::map<std::string, Attribute> attributes;
};

/// By "domain.type", or by the type alone in the standard domain. Each builds a node's outputs, once for
/// every plan. They go before Kiln's operators and the model's functions.
struct CustomOperators : std::map<std::string, std::function<std::vector<Value>(const CustomNode&)>> {
  using map::map;
};

}  // namespace kiln::graph
