// The kernels of a graph, written in the tile language. Nothing that the user named reaches them.
#include <fmt/format.h>

#include <algorithm>

#include "compiler/graph/recipe.h"
#include "compiler/jit/former.h"
#include "kiln/language.h"

namespace kiln::graph {
namespace {

using Form = Recipe::Form;
using Indices = std::vector<kiln::Operand>;

template <class Tensor>
auto element(const Tensor& tensor, const Indices& at) {
  switch (at.size()) {
    case 0: return tensor(0);
    case 1: return tensor(at[0]);
    case 2: return tensor(at[0], at[1]);
    case 3: return tensor(at[0], at[1], at[2]);
    case 4: return tensor(at[0], at[1], at[2], at[3]);
    case 5: return tensor(at[0], at[1], at[2], at[3], at[4]);
    default: return tensor(at[0], at[1], at[2], at[3], at[4], at[5]);
  }
}

Indices with(Indices at, const kiln::Operand& index) {
  at.push_back(index);
  return at;
}

/// The type in which the tile language computes on this one.
DType wide(DType dtype) { return is_float(dtype) ? fp32 : dtype == int64 ? int64 : int32; }

Tile power(const Tile& base, const Tile& exponent, DType dtype) {
  if (is_float(dtype)) {
    Tile real = inline_cuda("powf($0, $1)", fp32, {cast(base, fp32), cast(exponent, fp32)});
    if (is_float(exponent.dtype())) return real;
    // Past 2^24, fp32 has only even integers.
    return where((exponent & 1) != 0, inline_cuda("copysignf($0, $1)", fp32, {real, cast(base, fp32)}), real);
  }
  const Tile whole = inline_cuda(
      "[](unsigned long long x, long long n) { unsigned long long y = n >= 0 || x == 1 || x == -1ull; "
      "for (n = llabs(n); n > 0; n >>= 1, x *= x) y *= n & 1 ? x : 1; return (long long)y; }($0, $1)",
      int64, {cast(base, int64), cast(exponent, int64)});
  if (!is_float(exponent.dtype())) return whole;
  return where(floor(exponent) == exponent, whole, cast(power(base, exponent, fp32), int64));
}

Tile compute(const Step& step, const std::vector<Tile>& arguments) {
  const Tile& a = arguments.front();
  const Tile& b = arguments.back();
  const bool real = is_float(step.dtype);
  switch (step.function) {
    case Function::sum:
    case Function::add: return a + b;
    case Function::subtract: return a - b;
    case Function::product:
    case Function::multiply: return a * b;
    case Function::divide: return real && former::is_wanted() ? former::quotient(a, b) : a / b;
    case Function::remainder:
      return real ? inline_cuda("fmodf($0, $1)", fp32, {cast(a, fp32), cast(b, fp32)}) : a % b;
    case Function::smallest:
    case Function::minimum: return min(a, b);
    case Function::largest:
    case Function::maximum: return max(a, b);
    case Function::power: return power(a, b, step.dtype);
    case Function::bit_and: return a & b;
    case Function::bit_or: return a | b;
    case Function::bit_xor: return a ^ b;
    case Function::less: return a < b;
    case Function::less_equal: return a <= b;
    case Function::equal: return a == b;
    case Function::where: return where(a, arguments[1], b);
    case Function::cast: return a;
    case Function::negate: return -a;
    case Function::abs: return abs(a);
    case Function::floor: return floor(a);
    case Function::round: return inline_cuda("rintf($0)", fp32, {cast(a, fp32)});
    case Function::exp: return exp(a);
    case Function::log: return log(a);
    case Function::sqrt: return inline_cuda("sqrtf($0)", fp32, {cast(a, fp32)});
    case Function::sin: return sin(a);
    case Function::cos: return cos(a);
    case Function::tanh: return tanh(a);
    case Function::erf: return erf(a);
    case Function::sigmoid: return sigmoid(a);
  }
  throw InternalError("a graph holds an unknown function");
}

/// The values of a chain's inputs and steps. Each is traced when it is first asked for.
class Terms {
 public:
  Terms(const Chain& chain, int inputs, std::function<Tile(int)> load)
      : chain_(chain), inputs_(inputs), load_(std::move(load)) {}

  void set(int term, const Tile& value) { known_.emplace(term, value); }

  Tile operator[](int term) {
    if (const auto found = known_.find(term); found != known_.end()) return found->second;
    if (term < inputs_) return known_.emplace(term, load_(term)).first->second;
    const Step& step = chain_[term - inputs_];
    std::vector<Tile> arguments;
    arguments.reserve(step.arguments.size());
    for (const int argument : step.arguments) arguments.push_back((*this)[argument]);
    return known_.emplace(term, cast(compute(step, arguments), step.dtype)).first->second;
  }

  Tile result() { return (*this)[chain_.empty() ? 0 : inputs_ + static_cast<int>(chain_.size()) - 1]; }

 private:
  const Chain& chain_;
  int inputs_;
  std::function<Tile(int)> load_;
  std::map<int, Tile> known_;
};

class Writer {
 public:
  explicit Writer(const Recipe& recipe)
      : recipe_(recipe), operands_(static_cast<int>(recipe.parameters.size()) - 1) {}

  void write() const {
    switch (recipe_.form) {
      case Form::pointwise:
        return over(recipe_.rank, 2, [&](const Indices& at, auto) { store(at, terms(at).result()); });
      case Form::rows:
        return over(recipe_.rank - recipe_.reduced, 1,
                    [&](const Indices& at, auto axes) { rows(at, axes[0]); });
      case Form::matrix:
        return over(recipe_.rank, 2, [&](const Indices& at, auto axes) { matrix(at, axes[0], axes[1]); });
      case Form::vector:
        return over(recipe_.rank, 1, [&](const Indices& at, auto axes) { vector(at, axes[0]); });
      case Form::gather: return over(recipe_.rank, 2, [&](const Indices& at, auto) { gather(at); });
      case Form::copy: return over(recipe_.rank, 2, [&](const Indices& at, auto) { copy(at); });
    }
  }

 private:
  static In input(int i) { return In(detail::Position{i}); }

  [[nodiscard]] Indices indices(int parameter, const Indices& at) const {
    Indices own;
    for (const int dimension : recipe_.parameters[parameter].dimensions) own.push_back(at[dimension]);
    return own;
  }

  [[nodiscard]] Tile load(int i, const Indices& at) const {
    if (recipe_.parameters[i].access == Access::scalar) return Scalar(detail::Position{i});
    return element(input(i), indices(i, at));
  }

  void store(const Indices& at, const Tile& value) const {
    element(Out(detail::Position{operands_}), indices(operands_, at)) = value;
  }

  [[nodiscard]] Terms terms(const Indices& at) const {
    return {recipe_.chain, operands_, [this, &at](int i) { return load(i, at); }};
  }

  [[nodiscard]] Tile size(int dimension) const {
    if (recipe_.form == Form::copy) return Scalar(detail::Position{operands_ + 1 - recipe_.rank + dimension});
    for (int i = operands_;; --i) {
      const std::vector<int>& own = recipe_.parameters[i].dimensions;
      if (const auto found = std::ranges::find(own, dimension); found != own.end())
        return input(i).size(static_cast<int>(found - own.begin()));
    }
  }

  /// Runs `body` over the first `rank` dimensions. Tiles have up to `tiled` of them, and one coordinate of
  /// the rest.
  void over(int rank, int tiled,
            const std::function<void(const Indices&, std::span<const Axis>)>& body) const {
    const int outer = std::max(rank - tiled, 0);
    const auto visit = [&](const Axis* group, const std::vector<Axis>& axes) {
      Indices at;
      for (int d = 0; d < outer; ++d) {
        Tile index = *group;
        for (int later = outer - 1; later > d; --later) index = index / size(later);
        at.push_back(d == 0 ? index : index % size(d));
      }
      for (const Axis& axis : axes) at.push_back(axis);
      body(at, axes);
    };
    Tile groups = size(0);
    for (int d = 1; d < outer; ++d) groups *= size(d);
    if (rank == 1) {
      for (const auto n : tiles(size(0))) visit(nullptr, {n});
    } else if (outer == 0) {
      for (const auto [m, n] : tiles(size(0), size(1))) visit(nullptr, {m, n});
    } else if (tiled == 1) {
      for (const auto [g, n] : tiles(each(groups), size(outer))) visit(&g, {n});
    } else {
      for (const auto [g, m, n] : tiles(each(groups), size(outer), size(outer + 1))) visit(&g, {m, n});
    }
  }

  /// Runs `body` along the reduced dimensions, of which `last` makes the loop over the last.
  template <class Loop>
  void along_row(const Indices& at, Loop last,
                 const std::function<void(const Indices&, const Axis&)>& body) const {
    const auto dimension = static_cast<int>(at.size());
    if (dimension + 1 == recipe_.rank) {
      for (const auto n : last(size(dimension))) body(with(at, n), n);
    } else {
      for (const auto i : each(size(dimension))) along_row(with(at, i), last, body);
    }
  }

  static Tile identity(const Step& step, const Axis& m) {
    const DType dtype = wide(step.dtype);
    if (step.function < Function::largest)
      return full({m}, step.function == Function::product ? 1 : 0, dtype);
    const bool least = step.function == Function::smallest;
    if (dtype == fp32) return full({m}, least ? infinity : -infinity, dtype);
    const std::int64_t largest = dtype == int64 ? INT64_MAX : INT32_MAX;
    return full({m}, least ? largest : -largest - 1, dtype);
  }

  /// One pass over the row serves all reductions whose arguments are known by then. A last one stores.
  void rows(const Indices& row, const Axis& m) const {
    std::vector<int> pass(operands_);
    for (const Step& step : recipe_.chain) {
      int latest = 0;
      for (const int argument : step.arguments) latest = std::max(latest, pass[argument]);
      pass.push_back(latest + (is_reduction(step.function) ? 1 : 0));
    }
    const bool stores_rows = std::ssize(recipe_.parameters.back().dimensions) == recipe_.rank;
    const auto tiled = [&](const Tile& extent) {
      return pass.back() == 1 && !stores_rows && recipe_.reduced == 1 ? reduction(extent) : loop(extent);
    };
    std::map<int, Tile> finished;
    const auto terms_at = [&](const Indices& at) {
      Terms known = terms(at);
      for (const auto& [term, value] : finished) known.set(term, value);
      return known;
    };
    for (int now = 1; now <= pass.back(); ++now) {
      // The language has no product along an axis, so that goes element by element.
      for (const bool serial : {false, true}) {
        std::map<int, Tile> totals;
        for (int term = operands_; term < std::ssize(pass); ++term) {
          const Step& step = recipe_.chain[term - operands_];
          if (pass[term] == now && is_reduction(step.function) &&
              (step.function == Function::product) == serial)
            totals.emplace(term, identity(step, m));
        }
        const auto gather_in = [&](const Indices& at, const Axis& n) {
          Terms known = terms_at(at);
          for (auto& [term, total] : totals) {
            const Step& step = recipe_.chain[term - operands_];
            const Tile x = full({m, n}, known[step.arguments[0]], wide(step.dtype));
            const Tile part = serial                               ? x
                              : step.function == Function::sum     ? sum(x, n)
                              : step.function == Function::largest ? max(x, n)
                                                                   : min(x, n);
            total = compute(step, {total, part});
          }
        };
        if (totals.empty()) continue;
        serial ? along_row(row, each, gather_in) : along_row(row, tiled, gather_in);
        for (const auto& [term, total] : totals)
          finished.emplace(term, cast(total, recipe_.chain[term - operands_].dtype));
      }
    }
    if (!stores_rows) return store(row, terms_at(row).result());
    along_row(row, tiled, [&](const Indices& at, const Axis&) { store(at, terms_at(at).result()); });
  }

  [[nodiscard]] Tile factor(int side, const Indices& at, const Axis& k) const {
    return cast(element(input(side), with(indices(side, at), k)), input(1).dtype());
  }

  [[nodiscard]] Terms epilogue(const Indices& at) const {
    return {recipe_.chain, operands_ - 1, [this, &at](int i) { return load(i + 1, at); }};
  }

  void matrix(const Indices& at, const Axis& m, const Axis& n) const {
    Tile total = zeros({m, n}, fp32);
    for (const auto k : reduction(input(0).size(-1)))
      total = mma(factor(0, at, k), transpose(factor(1, at, k)), total);
    Terms known = epilogue(at);
    known.set(0, total);
    store(at, known.result());
  }

  void vector(const Indices& at, const Axis& n) const {
    // The weights and the epilogue's operands are on their way before the previous kernel ends.
    const auto early = [&](int i, const Tile& loaded) {
      return recipe_.parameters[i].constant ? unchanging(loaded) : prefetch(loaded);
    };
    Terms known = epilogue(at);
    for (int i = 2; i < operands_; ++i)
      if (recipe_.parameters[i].access == Access::in) known.set(i - 1, early(i, load(i, at)));
    const auto product = [&](const Axis& k) {
      const Tile weights = early(1, factor(1, at, k));
      return sum(weights * factor(0, at, k), k);
    };
    if (recipe_.depth > 0) {
      known.set(0, product(axis(recipe_.depth, "k")));
    } else {
      Tile total = zeros({n}, wide(input(1).dtype()));
      for (const auto k : reduction(input(0).size(-1))) total += product(k);
      known.set(0, total);
    }
    store(at, known.result());
  }

  void gather(const Indices& at) const {
    const Tile index = load(1, at);
    store(at, element(input(0), with(indices(0, at), where(index < 0, index + input(0).size(-1), index))));
  }

  void copy(const Indices& at) const {
    for (int i = 0; recipe_.parameters[i].access == Access::in; i += 2)
      element(Out(detail::Position{i + 1}), at) = element(input(i), at);
  }

  const Recipe& recipe_;
  int operands_;
};

Declaration declaration_of(const Recipe& recipe) {
  constexpr std::string_view forms[] = {"pointwise", "rows", "gemm", "gemv", "gather", "copy"};
  constexpr std::size_t longest = 48;
  Declaration declaration;
  declaration.name = forms[static_cast<int>(recipe.form)];
  for (const Step& step : recipe.chain) {
    const std::string suffix = fmt::format("_{}", name_of(step.function));
    if (step.function != Function::cast && declaration.name.size() < longest &&
        declaration.name.find(suffix) == std::string::npos)
      declaration.name += suffix;
  }
  const bool product = recipe.form == Form::matrix || recipe.form == Form::vector;
  for (const Recipe::Parameter& parameter : recipe.parameters) {
    const std::size_t i = declaration.parameters.size();
    const char* stem = parameter.access == Access::out ? "y" : parameter.access == Access::scalar ? "c" : "x";
    declaration.parameters.push_back(
        {product && i < 2 ? std::string(i == 0 ? "a" : "b") : fmt::format("{}{}", stem, i)});
  }
  return declaration;
}

}  // namespace

Kernel kernel_of(const Recipe& recipe) {
  std::vector<Access> accesses;
  for (const Recipe::Parameter& parameter : recipe.parameters) accesses.push_back(parameter.access);
  // `jit` reads the parameters from a function's type, and these are counted only now.
  return {declaration_of(recipe), accesses, [recipe] { Writer(recipe).write(); }};
}

}  // namespace kiln::graph
