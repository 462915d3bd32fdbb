// The kernels of chains, products and copies, written in the tile language. Nothing that the user named
// reaches a graph's kernels.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "compiler/graph/writer.h"
#include "compiler/jit/former.h"

namespace kiln::graph {
namespace {

using Form = Recipe::Form;

/// Runs `body` along the reduced dimensions. `tiled` makes the loop over the first that a tile spans.
template <class Loop>
void along_row(const Writer& writer, const Indices& at, Loop tiled, const Writer::Body& body) {
  const auto dimension = static_cast<int>(at.size());
  if (dimension + 1 == writer.recipe.rank) {
    for (const auto n : tiled(writer.size(dimension))) body(with(at, n), std::array{n});
  } else if (dimension + 2 == writer.recipe.rank && writer.recipe.is_planar) {
    for (const auto i : tiled(writer.size(dimension)))
      for (const auto n : loop(writer.size(dimension + 1))) body(with(with(at, i), n), std::array{i, n});
  } else {
    for (const auto i : each(writer.size(dimension))) along_row(writer, with(at, i), tiled, body);
  }
}

Tile reduced(Function function, Tile x, std::span<const Axis> axes) {
  for (const Axis& axis : std::views::reverse(axes))
    x = function == Function::sum       ? sum(x, axis)
        : function == Function::largest ? max(x, axis)
                                        : min(x, axis);
  return x;
}

/// One pass over the row serves all reductions whose arguments are known by then. A last one stores.
void rows(const Writer& writer, const Indices& row, const Axis& m) {
  std::vector<int> pass(writer.operands);
  for (const Step& step : writer.recipe.chain) {
    int latest = 0;
    for (const int argument : step.arguments) latest = std::max(latest, pass[argument]);
    pass.push_back(latest + (is_reduction(step.function) ? 1 : 0));
  }
  const bool stores_rows = std::ssize(writer.recipe.parameters.back().dimensions) == writer.recipe.rank;
  const auto tiled = [&](const Tile& extent) {
    const bool splits =
        pass.back() == 1 && !stores_rows && (writer.recipe.reduced == 1 || !former::is_wanted());
    return splits ? reduction(extent) : loop(extent);
  };
  const std::optional<Axis> whole =
      writer.recipe.depth > 0 ? std::optional(axis(writer.recipe.depth, "k")) : std::nullopt;
  const auto in_tiles = [&](const Writer::Body& body) {
    whole ? body(with(row, *whole), std::array{*whole}) : along_row(writer, row, tiled, body);
  };
  std::map<int, Tile> finished;
  const auto terms_at = [&](const Indices& at) {
    Terms known = writer.terms(at);
    for (const auto& [term, value] : finished) known.set(term, value);
    return known;
  };
  // What only the last pass needs is then on its way during the first.
  for (int i = 0; whole && i < writer.operands; ++i) finished.emplace(i, writer.terms(with(row, *whole))[i]);
  for (int now = 1; now <= pass.back(); ++now) {
    // The language has no product along an axis, so that goes element by element.
    for (const bool serial : {false, true}) {
      std::map<int, Tile> totals;
      for (int term = writer.operands; term < std::ssize(pass); ++term) {
        const Step& step = writer.recipe.chain[term - writer.operands];
        if (pass[term] == now && is_reduction(step.function) &&
            (step.function == Function::product) == serial)
          totals.emplace(term, identity(step.function, step.dtype, {&m, 1}));
      }
      const auto gather_in = [&](const Indices& at, std::span<const Axis> axes) {
        const Axis& n = axes.back();
        Terms known = terms_at(at);
        for (auto& [term, total] : totals) {
          const Step& step = writer.recipe.chain[term - writer.operands];
          const Tile value = known[step.arguments[0]];
          Tile x = axes.size() == 1 ? full({m, n}, value, wide(step.dtype))
                                    : full({m, axes[0], n}, value, wide(step.dtype));
          if (whole)
            x = where(n < writer.size(writer.recipe.rank - 1), x, identity(step.function, step.dtype, {}));
          total = compute(step, {total, serial ? x : reduced(step.function, x, axes)});
        }
      };
      if (totals.empty()) continue;
      serial ? along_row(writer, row, each, gather_in) : in_tiles(gather_in);
      for (const auto& [term, total] : totals)
        finished.emplace(term, cast(total, writer.recipe.chain[term - writer.operands].dtype));
    }
  }
  if (!stores_rows) return writer.store(row, terms_at(row).result());
  in_tiles([&](const Indices& at, auto) { writer.store(at, terms_at(at).result()); });
}

DType weight_type(const Writer& writer) {
  return writer.recipe.unpacking ? writer.recipe.unpacking->dtype : writer.input(1).dtype();
}

Tile left_factor(const Writer& writer, const Indices& at, const Axis& k) {
  return cast(writer.load(0, at, {k}), weight_type(writer));
}

/// Each load passes through `mark`, with its parameter.
Tile right_factor(const Writer& writer, const Indices& at, int part, const Axis& k,
                  const std::function<Tile(int, const Tile&)>& mark) {
  const auto load = [&](int i, const kiln::Operand& index) {
    return mark(i, writer.load(i, at, with(writer.recipe.parts > 1 ? Indices{part} : Indices(), index)));
  };
  if (!writer.recipe.unpacking) return load(1, k);
  const auto [dtype, bits, is_signed, block, has_zeros, offset] = *writer.recipe.unpacking;
  const Field field = bits == 2 ? Field::uint2 : is_signed ? Field::int4 : Field::uint4;
  Tile level = bits == 8 ? load(1, k) : unpack(load(1, k / (8 / bits)), k, field);
  const Tile group = block == 0 ? Tile(0) : k / block;
  if (has_zeros) level = level - load(3, group);
  if (offset != 0) level = level - offset;
  return cast(level * load(2, group), dtype);
}

void matrix(const Writer& writer, const Indices& at, const Axis& m, const Axis& n) {
  std::vector<Tile> totals;
  for (int part = 0; part < writer.recipe.parts; ++part) totals.push_back(zeros({m, n}, fp32));
  const auto plain = [](int /*parameter*/, const Tile& loaded) { return loaded; };
  for (const auto k : reduction(writer.input(0).size(-1))) {
    const Tile left = left_factor(writer, at, k);
    for (int part = 0; Tile& total : totals)
      total = mma(left, transpose(right_factor(writer, at, part++, k, plain)), total);
  }
  Terms known = writer.epilogue(at);
  for (int part = 0; const Tile& total : totals) known.set(part++, total);
  writer.store(at, known.result());
}

void vector(const Writer& writer, const Indices& at, const Axis& n) {
  // The weights and the epilogue's operands are on their way before the previous kernel ends.
  const auto early = [&](int i, const Tile& loaded) {
    return writer.recipe.parameters[i].constant ? unchanging(loaded) : prefetch(loaded);
  };
  const int own = writer.recipe.own, parts = writer.recipe.parts;
  Terms known = writer.epilogue(at);
  for (int i = own; i < writer.operands; ++i)
    if (writer.recipe.parameters[i].access == Access::in)
      known.set(i - own + parts, early(i, writer.load(i, at)));
  const auto product = [&](int part, const Axis& k) {
    const Tile weights = right_factor(writer, at, part, k, early);
    return sum(weights * left_factor(writer, at, k), k);
  };
  if (writer.recipe.depth > 0) {
    const Axis k = axis(writer.recipe.depth, "k");
    for (int part = 0; part < parts; ++part) known.set(part, product(part, k));
  } else {
    std::vector<Tile> totals;
    for (int part = 0; part < parts; ++part) totals.push_back(zeros({n}, wide(weight_type(writer))));
    for (const auto k : reduction(writer.input(0).size(-1)))
      for (int part = 0; part < parts; ++part) totals[part] += product(part, k);
    for (int part = 0; part < parts; ++part) known.set(part, totals[part]);
  }
  writer.store(at, known.result());
}

void copy(const Writer& writer, const Indices& at) {
  for (int i = 0; writer.recipe.parameters[i].access == Access::in; i += 2)
    element(Out(writer.position(i + 1)), at) = element(writer.input(i), at);
}

void write(const Writer& writer) {
  const Recipe& recipe = writer.recipe;
  switch (recipe.form) {
    case Form::pointwise:
      return writer.over(recipe.rank, 2,
                         [&](const Indices& at, auto) { writer.store(at, writer.terms(at).result()); });
    case Form::rows:
      return writer.over(recipe.rank - recipe.reduced, 1,
                         [&](const Indices& at, auto axes) { rows(writer, at, axes[0]); });
    case Form::matrix:
      return writer.over(recipe.rank, 2,
                         [&](const Indices& at, auto axes) { matrix(writer, at, axes[0], axes[1]); });
    case Form::vector:
      return writer.over(recipe.rank, 1, [&](const Indices& at, auto axes) { vector(writer, at, axes[0]); });
    case Form::copy: return writer.over(recipe.rank, 2, [&](const Indices& at, auto) { copy(writer, at); });
    case Form::conv:
    case Form::window: return write_window(writer);
    case Form::stencil: return write_stencil(writer);
    case Form::gather:
    case Form::take: return write_take(writer);
    case Form::bag: return write_bag(writer);
    case Form::scatter: return write_scatter(writer);
    case Form::scan: return write_scan(writer);
    case Form::sort: return write_sort(writer);
    case Form::attention: return write_attention(writer);
  }
}

Declaration declaration_of(const Recipe& recipe) {
  constexpr std::string_view forms[] = {"pointwise", "rows",    "gemm",   "gemv",    "gather",
                                        "copy",      "conv",    "window", "stencil", "take",
                                        "bag",       "scatter", "scan",   "sort",    "attention"};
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
    const char* stem = parameter.access == Access::in ? "x" : parameter.access == Access::scalar ? "c" : "y";
    declaration.parameters.push_back(
        {product && i < 2 ? std::string(i == 0 ? "a" : "b") : fmt::format("{}{}", stem, i)});
  }
  return declaration;
}

}  // namespace

Kernel kernel_of(const Binding& binding) {
  Declaration declaration = declaration_of(binding.recipes[0]);
  std::vector<Access> accesses;
  for (const Recipe& recipe : binding.recipes) {
    if (!accesses.empty()) {
      for (Declaration::Parameter& parameter : declaration_of(recipe).parameters)
        declaration.parameters.push_back({fmt::format("{}_{}", parameter.name, accesses.size())});
    }
    for (const Recipe::Parameter& parameter : recipe.parameters) accesses.push_back(parameter.access);
  }
  if (binding.recipes.size() > 1) {
    declaration.name = fmt::format("{}_and_{}_more", declaration.name, binding.recipes.size() - 1);
    for (auto parameter = declaration.parameters.begin(); const int first : binding.storage())
      (parameter++)->storage = first < 0 ? std::nullopt : std::optional(first);
  }
  const auto body = [recipes = binding.recipes] {
    for (int first = 0; const Recipe& recipe : recipes) {
      write(Writer(recipe, first));
      first += static_cast<int>(recipe.parameters.size());
    }
  };
  // `jit` reads the parameters from a function's type, and these are counted only now.
  return {declaration, accesses, body};
}

}  // namespace kiln::graph
