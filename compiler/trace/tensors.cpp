// Sizes, loads and stores.
#include <fmt/format.h>

#include "compiler/analysis/scalars.h"
#include "compiler/dialect/launch.h"
#include "compiler/trace/tracer.h"
#include "runtime/launcher.h"

namespace kiln {
namespace compiler {
namespace {

SmallVector<Value> values_of(ArrayRef<Traced> tiles) {
  return llvm::map_to_vector(tiles, [](const Traced& tile) { return tile.value; });
}

/// What an atomic takes, for a message, if it does not take `dtype`.
std::optional<std::string_view> types_instead(MathFunction atomic, DType dtype) {
  if (size_of(dtype) >= 4 && dtype != fp64) return std::nullopt;
  if (atomic == MathFunction::exchange || atomic == MathFunction::compare_swap)
    return "int32, uint32, int64 or fp32";
  if (size_of(dtype) == 2) return std::nullopt;
  return "int32, uint32, int64, fp32, bf16 or fp16";
}

}  // namespace

tile::ViewType Tracer::view_type(const detail::View& view) {
  return llvm::cast<tile::ViewType>(parameter(view.parameter_).getType());
}

SmallVector<Tracer::Span> Tracer::spans(int argument, unsigned joined) {
  SmallVector<Span> all;
  for (int i = 0, first = 0; i < llvm::cast<tile::ViewType>(parameter(argument).getType()).getRank(); ++i) {
    if ((joined >> i & 1) == 0) all.push_back({std::exchange(first, i + 1), i});
  }
  return all;
}

Tracer::Span Tracer::span_of(const detail::View& view, int dimension) {
  const int count = rank(view);
  if (dimension < -count || dimension >= count) {
    refuse(fmt::format("'{}' has rank {}, so it has no size({})", signature_.parameters[view.parameter_].name,
                       count, dimension));
  }
  return spans(view.parameter_, view.joined_)[(dimension + count) % count];
}

Value Tracer::length(int argument, Span span) {
  Int product = 1;
  for (int i = span.first; i <= span.last; ++i)
    product = product *
              Int(builder_, tile::SizeOp::create(builder_, builder_.getI32Type(), parameter(argument), i));
  return product.value(builder_);
}

Traced Tracer::size(const detail::View& view, int dimension) {
  return {length(view.parameter_, span_of(view, dimension))};
}

int Tracer::fixed_size(const detail::View& view, int dimension) {
  const Span span = span_of(view, dimension);
  std::int64_t product = 1;
  for (int i = span.first; i <= span.last; ++i) {
    guards_.push_back({view.parameter_, i, arguments_[view.parameter_].tensor.sizes.at(i)});
    product = std::min(product * guards_.back().size, max_size);
  }
  return static_cast<int>(product);
}

// A flattened dimension is indexed as its last part, past that part's own size.
void Tracer::join(detail::View& view, int first, int last) {
  using Op = Formula::Op;
  const Span span{span_of(view, first).first, span_of(view, last).last};
  if (span.first > span.last)
    refuse(fmt::format("flatten: dimension {} comes after dimension {}", first, last));
  const int argument = view.parameter_;
  const int dense = view_type(view).getDense();
  const std::string start = fmt::format("{}: flatten: dimension", line_of(builder_.getLoc()));
  const std::string& name = signature_.parameters[argument].name;
  const Formula count = formula_of(length(argument, span)).value_or(Formula());
  LaunchDescription launch = launch_of(kernel_);
  Formula pitch = dense == span.last ? formula(1) : formula(Op::stride, argument, span.last);
  for (int i = span.last; i-- > span.first;) {
    view.joined_ |= 1U << i;
    pitch = formula(Op::multiply, pitch, formula(Op::size, argument, i + 1));
    const Formula steps = formula(Op::subtract, formula(Op::size, argument, i), formula(1));
    const Formula matters = formula(Op::minimum, formula(Op::multiply, steps, count), formula(1));
    launch.requirements.push_back(
        {formula(Op::multiply, matters, formula(Op::stride, argument, i)),
         formula(Op::multiply, matters, pitch),
         fmt::format(
             "{} {} of '{}' has stride {{}}, but needs {{}} to join the next; pass a contiguous tensor",
             start, i, name)});
  }
  launch.requirements.push_back(
      {count, formula(Op::minimum, count, formula(max_size)),
       fmt::format("{}s {} to {} of '{}' have {{}} elements, but a size is at most {{}}", start, span.first,
                   span.last, name)});
  kernel_->setAttr("launch", encode(builder_.getContext(), launch));
  if (span.first < span.last && dense >= span.first && dense <= span.last)
    kernel_->setAttr("joins_rows", builder_.getUnitAttr());
}

void Tracer::require(const Operand& left, const Operand& right, const std::string& message) {
  const Value first = integer(left, "require_equal: each side");
  const Value second = integer(right, "require_equal: each side");
  tile::RequireOp::create(builder_, first, second, line_of(builder_.getLoc()) + ": " + message);
}

Traced Tracer::narrow_index(const Operand& operand, std::string_view role) {
  Traced index = read(operand);
  const DType dtype = dtype_of(index.value.getType());
  if (is_float(dtype) || dtype == boolean)
    refuse(fmt::format("{} must be an integer, but {}", role, describe(index, "it")));
  if (dtype == int64) {
    // Dropping the high bits could bring an index that is out of range back into it.
    const Here& here = operand.here();
    index = read(kiln::min({kiln::max(operand, -1), here}, std::numeric_limits<int>::max()));
  }
  return convert(index, int32);
}

Place Tracer::place(const detail::View& view, std::initializer_list<Operand> indices) {
  Place place;
  place.parameter_ = view.parameter_;
  place.joined_ = view.joined_;
  place.fill_ = view.fill_;
  place.indices_ = indices;
  place.here_ = indices.begin()->here();
  return place;
}

Tracer::Addressing Tracer::address(const Place& place) {
  const std::string& name = signature_.parameters[place.parameter_].name;
  const SmallVector<Span> dimensions = spans(place.parameter_, place.joined_);
  if (place.indices_.size() != dimensions.size()) {
    refuse(fmt::format("'{}' has rank {}, but is indexed as if it had rank {}", name, dimensions.size(),
                       place.indices_.size()));
  }
  Addressing result;
  std::vector<std::string> spellings;
  for (const auto& [span, operand] : llvm::zip(dimensions, place.indices_)) {
    const std::string spelling = read(operand).spelling;
    constexpr std::size_t longest = 80;
    spellings.push_back(spelling.empty() || spelling.size() > longest ? "..." : spelling);
    const Traced index = narrow_index(operand, fmt::format("an index of '{}'", name));
    for (int i = span.first; i < span.last; ++i) {
      result.indices.push_back({Int(0).value(builder_)});
      result.limits.push_back(Int(1).value(builder_));
    }
    result.indices.push_back(index);
    result.limits.push_back(length(place.parameter_, span));
    for (const int axis : index.axes) {
      if (!llvm::is_contained(result.axes, axis)) result.axes.push_back(axis);
    }
  }
  result.spelling = fmt::format("{}({})", name, fmt::join(spellings, ", "));
  return result;
}

Tile Tracer::load(const Place& place) {
  Tracer& tracer = at(place.here_);
  const Parameter& declared = tracer.signature_.parameters[place.parameter_];
  if (declared.access == Access::out) {
    tracer.refuse(fmt::format("'{}' is an Out, which cannot be read; make it an InOut", declared.name));
  }
  const Addressing address = tracer.address(place);
  const Value view = tracer.parameter(place.parameter_);
  const DType dtype = dtype_of(view.getType());
  const Traced fill = tracer.read(place.fill_.value_or(0));
  if (!fill.axes.empty())
    tracer.refuse(fmt::format("a fill must be a scalar, but {}", tracer.describe(fill, "it")));
  const Value padding = tracer.convert(fill, dtype).value;
  const Value value =
      tile::LoadOp::create(tracer.builder_, tracer.type_for(address.axes, dtype), view,
                           values_of(address.indices), address.limits, padding, place.fill_.has_value());
  return tracer.make({value, address.axes, address.spelling});
}

Tile Tracer::store(const Place& place, const Operand& value, std::optional<MathFunction> atomic,
                   const Operand* expected) {
  Tracer& tracer = at(place.here_);
  Builder& builder = tracer.builder_;
  Addressing address = tracer.address(place);
  const Value view = tracer.parameter(place.parameter_);
  const DType dtype = dtype_of(view.getType());
  const auto fitted = [&](const Operand& operand) {
    const Traced given = tracer.read(operand);
    for (const int axis : given.axes) {
      if (llvm::is_contained(address.axes, axis)) continue;
      tracer.refuse(fmt::format(
          "the shapes differ: {} has no axis {}, but {}\n  note: reduce it along {} first", address.spelling,
          tracer.axes_[axis].name, tracer.describe(given, "the value"), tracer.axes_[axis].name));
    }
    return tracer.broadcast(tracer.convert(given, dtype), address.axes).value;
  };
  if (atomic) {
    if (tracer.signature_.parameters[place.parameter_].access != Access::in_out) {
      tracer.refuse(fmt::format("an atomic reads {}, so the tensor must be an InOut", address.spelling));
    }
    if (const auto types = types_instead(*atomic, dtype))
      tracer.refuse(
          fmt::format("this atomic takes {}, but {} is {}", *types, address.spelling, name_of(dtype)));
  }
  // A lane outside the domain gets an index outside the tensor.
  const SmallVector<Traced> indices = address.indices;
  for (const int axis : address.axes) {
    const auto* carrier =
        llvm::find_if(indices, [&](const Traced& index) { return llvm::is_contained(index.axes, axis); });
    Traced& index = address.indices[carrier - indices.begin()];
    index = tracer.masked(index, axis, -1);
  }
  const Value tile = fitted(value);
  auto store = tile::StoreOp::create(
      builder, atomic ? tile.getType() : Type(), view, values_of(address.indices), address.limits, tile,
      expected != nullptr ? fitted(*expected) : Value(), place.fill_.has_value(),
      atomic ? tile::FunctionAttr::get(builder.getContext(), *atomic) : tile::FunctionAttr(),
      tile::TransferAttr(), mlir::IntegerAttr(), mlir::IntegerAttr(), mlir::DenseI32ArrayAttr());
  return tracer.make({store.getOld(), address.axes});
}

}  // namespace compiler

using compiler::MathFunction;
using compiler::Tracer;

// NOLINTBEGIN(misc-unconventional-assign-operator,bugprone-unhandled-self-assignment)
void Place::operator=(const Operand& value) const { Tracer::store(*this, value, std::nullopt); }
void Place::operator=(const Place& other) const { Tracer::store(*this, other, std::nullopt); }
// NOLINTEND(misc-unconventional-assign-operator,bugprone-unhandled-self-assignment)
Tile Place::atomic_add(const Operand& value) const { return Tracer::store(*this, value, MathFunction::add); }
Tile Place::atomic_max(const Operand& value) const {
  return Tracer::store(*this, value, MathFunction::maximum);
}
Tile Place::atomic_min(const Operand& value) const {
  return Tracer::store(*this, value, MathFunction::minimum);
}
Tile Place::atomic_exchange(const Operand& value) const {
  return Tracer::store(*this, value, MathFunction::exchange);
}
Tile Place::atomic_compare_swap(const Operand& expected, const Operand& value) const {
  return Tracer::store(*this, value, MathFunction::compare_swap, &expected);
}
Place::operator Tile() const { return Tracer::load(*this); }

namespace {

Tile marked(const Operand& loaded, const std::string& mark) {
  Tracer& tracer = Tracer::at(loaded.here());
  const compiler::Traced value = tracer.read(loaded);
  auto load = value.value.getDefiningOp<compiler::tile::LoadOp>();
  if (!load) tracer.refuse(fmt::format("{0}: it takes a load, as in {0}(w(n, k))", mark));
  if (mark == "unchanging" && load.getView().getType().getWritable())
    tracer.refuse("unchanging: this kernel writes that tensor; take it as an In");
  load->setAttr(mark, tracer.builder().getUnitAttr());
  return tracer.make(value);
}

}  // namespace

Tile prefetch(const Operand& loaded) { return marked(loaded, "prefetch"); }
Tile unchanging(const Operand& loaded) { return marked(loaded, "unchanging"); }

int detail::View::rank() const { return Tracer::at({}).rank(*this); }
void detail::View::join(int first, int last, const Here& here) { Tracer::at(here).join(*this, first, last); }
DType detail::View::dtype() const { return compiler::dtype_of(Tracer::at({}).view_type(*this)); }
int detail::View::fixed_size(int dimension, Here here) const {
  return Tracer::at(here).fixed_size(*this, dimension);
}
Place detail::View::at(std::initializer_list<Operand> indices) const { return Tracer::place(*this, indices); }

Tile detail::View::size(int dimension, Here here) const {
  Tracer& tracer = Tracer::at(here);
  return tracer.make(tracer.size(*this, dimension));
}

void require_equal(const Operand& a, const Operand& b, std::string_view message) {
  std::string text(message);
  for (std::size_t at = text.find("{}"); at != std::string::npos; at = text.find("{}", at))
    text.insert(at + 1, " ");
  Tracer::at(a.here()).require(a, b, text + ": {} is not {}");
}

std::vector<detail::Extent> detail::extents_of(const View& view, int rank, const Here& here) {
  if (const Tracer& tracer = Tracer::at(here); view.rank() != rank) {
    tracer.refuse(
        fmt::format("tiles: the tensor has rank {0}, not {1}\n  note: tiles<{0}>(...) gives {0} axes",
                    view.rank(), rank));
  }
  std::vector<Extent> extents;
  for (int dimension = 0; dimension < rank; ++dimension)
    extents.push_back({{view.size(dimension, here), here}});
  return extents;
}

}  // namespace kiln
