// Sizes, loads and stores.
#include <fmt/format.h>

#include "compiler/trace/tracer.h"

namespace kiln {
namespace compiler {
namespace {

SmallVector<Value> values_of(ArrayRef<Traced> tiles) {
  return llvm::map_to_vector(tiles, [](const Traced& tile) { return tile.value; });
}

}  // namespace

tile::ViewType Tracer::view_type(const detail::View& view) {
  return llvm::cast<tile::ViewType>(parameter(view.parameter_).getType());
}

int Tracer::dimension_of(const detail::View& view, int dimension) {
  const int rank = view_type(view).getRank();
  if (dimension < -rank || dimension >= rank) {
    refuse(fmt::format("'{}' has rank {}, so it has no size({})", signature_.parameters[view.parameter_].name,
                       rank, dimension));
  }
  return (dimension + rank) % rank;
}

Traced Tracer::size(const detail::View& view, int dimension) {
  const int position = dimension_of(view, dimension);
  const Value size =
      tile::SizeOp::create(builder_, builder_.getI32Type(), parameter(view.parameter_), position);
  return {size};
}

int Tracer::fixed_size(const detail::View& view, int dimension) {
  const int position = dimension_of(view, dimension);
  guards_.push_back({view.parameter_, position, arguments_[view.parameter_].tensor.sizes.at(position)});
  return static_cast<int>(guards_.back().size);
}

Place Tracer::place(const detail::View& view, std::initializer_list<Operand> indices) {
  Place place;
  place.parameter_ = view.parameter_;
  place.fill_ = view.fill_;
  place.indices_ = indices;
  place.here_ = indices.begin()->here();
  return place;
}

Tracer::Addressing Tracer::address(const Place& place) {
  const std::string& name = signature_.parameters[place.parameter_].name;
  const Value view = parameter(place.parameter_);
  const int rank = llvm::cast<tile::ViewType>(view.getType()).getRank();
  if (std::ssize(place.indices_) != rank) {
    refuse(fmt::format("'{}' has rank {}, but is indexed as if it had rank {}", name, rank,
                       place.indices_.size()));
  }
  Addressing result;
  std::vector<std::string> spellings;
  for (const auto& [dimension, operand] : llvm::enumerate(place.indices_)) {
    Traced index = read(operand);
    const DType dtype = dtype_of(index.value.getType());
    if (is_float(dtype) || dtype == boolean) {
      refuse(fmt::format("an index of '{}' must be an integer, but {}", name, describe(index, "it")));
    }
    spellings.push_back(index.spelling.empty() ? "..." : index.spelling);
    if (dtype == int64) {
      // Dropping the high bits could bring an index that is out of range back into it.
      const Tile wide = make(index);
      const Here& here = place.here_;
      index = read(kiln::min({kiln::max({wide, here}, -1), here}, std::numeric_limits<int>::max()));
    }
    result.indices.push_back(convert(index, int32));
    result.limits.push_back(tile::SizeOp::create(builder_, builder_.getI32Type(), view, dimension));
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

void Tracer::store(const Place& place, const Operand& value, std::optional<MathFunction> atomic) {
  Tracer& tracer = at(place.here_);
  Builder& builder = tracer.builder_;
  Addressing address = tracer.address(place);
  const Value view = tracer.parameter(place.parameter_);
  const DType dtype = dtype_of(view.getType());
  const Traced stored = tracer.read(value);
  for (const int axis : stored.axes) {
    if (llvm::is_contained(address.axes, axis)) continue;
    tracer.refuse(fmt::format(
        "the shapes differ: {} has no axis {}, but {}\n  note: reduce it along {} first", address.spelling,
        tracer.axes_[axis].name, tracer.describe(stored, "the value"), tracer.axes_[axis].name));
  }
  if (atomic) {
    if (tracer.signature_.parameters[place.parameter_].access != Access::in_out) {
      tracer.refuse(fmt::format("an atomic reads {}, so the tensor must be an InOut", address.spelling));
    }
    if (dtype != int32 && (*atomic != MathFunction::add || (dtype != fp32 && dtype != tf32))) {
      tracer.refuse(
          fmt::format("atomic_add takes fp32 or int32, and atomic_max and atomic_min int32, but {} is {}",
                      address.spelling, name_of(dtype)));
    }
  }
  // A lane outside the domain gets an index outside the tensor.
  const SmallVector<Traced> indices = address.indices;
  for (const int axis : address.axes) {
    const auto* carrier =
        llvm::find_if(indices, [&](const Traced& index) { return llvm::is_contained(index.axes, axis); });
    Traced& index = address.indices[carrier - indices.begin()];
    index = tracer.masked(index, axis, -1);
  }
  const Value tile = tracer.broadcast(tracer.convert(stored, dtype), address.axes).value;
  tile::StoreOp::create(
      builder, view, values_of(address.indices), address.limits, tile, place.fill_.has_value(),
      atomic ? tile::FunctionAttr::get(builder.getContext(), *atomic) : tile::FunctionAttr(), false,
      mlir::IntegerAttr());
}

}  // namespace compiler

using compiler::MathFunction;
using compiler::Tracer;

// NOLINTBEGIN(misc-unconventional-assign-operator,bugprone-unhandled-self-assignment)
void Place::operator=(const Operand& value) const { Tracer::store(*this, value, std::nullopt); }
void Place::operator=(const Place& other) const { Tracer::store(*this, other, std::nullopt); }
// NOLINTEND(misc-unconventional-assign-operator,bugprone-unhandled-self-assignment)
void Place::atomic_add(const Operand& value) const { Tracer::store(*this, value, MathFunction::add); }
void Place::atomic_max(const Operand& value) const { Tracer::store(*this, value, MathFunction::maximum); }
void Place::atomic_min(const Operand& value) const { Tracer::store(*this, value, MathFunction::minimum); }
Place::operator Tile() const { return Tracer::load(*this); }

int detail::View::rank() const { return Tracer::at({}).view_type(*this).getRank(); }
DType detail::View::dtype() const { return compiler::dtype_of(Tracer::at({}).view_type(*this)); }
int detail::View::fixed_size(int dimension, Here here) const {
  return Tracer::at(here).fixed_size(*this, dimension);
}
Place detail::View::at(std::initializer_list<Operand> indices) const { return Tracer::place(*this, indices); }

Tile detail::View::size(int dimension, Here here) const {
  Tracer& tracer = Tracer::at(here);
  return tracer.make(tracer.size(*this, dimension));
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
