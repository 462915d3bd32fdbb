#include "compiler/graph/ranges/domain.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "compiler/graph/constant.h"
#include "runtime/files.h"
#include "runtime/text.h"

namespace kiln::graph {
namespace {

constexpr std::size_t most_sizes = 6;
/// A formula needs several different samples, so those of a short range go this far.
constexpr std::int64_t least_spread = 24;
/// Along each size, so many values from its least on are all probed.
constexpr std::int64_t longest_line = 4096;
constexpr int random_probes = 512;
/// A relation among the sizes is tried at so many points.
constexpr int trials = 3;

void check_range(const std::string& name, const Range& range) {
  const std::int64_t usual = range.usual.value_or(range.least);
  if (range.least >= 0 && range.least <= usual && usual <= range.most && range.most <= max_size) return;
  throw UserError(
      fmt::format("the range of {} must rise from 0 or more to at most {}, and hold its usual value",
                  in_quotes(name), max_size));
}

/// How many constant lists of coordinates reach past the end of their axis.
int overruns(const Listing& listing) {
  int count = 0;
  for (const Node& node : listing.nodes) {
    for (std::size_t i = 1; node.kind == Kind::take && i < node.operands.size(); ++i) {
      const ConstantPointer& indices = listing.nodes[node.operands[i]].constant;
      const auto end = static_cast<Number>(listing.nodes[node.operands[0]].shape[node.numbers[i - 1]]);
      count +=
          indices && std::ranges::any_of(indices->value().values(), [&](Number at) { return at >= end; });
    }
  }
  return count;
}

}  // namespace

Range Range::parse(std::string_view text) {
  const std::string plain = plain_text(text);
  const std::vector<std::string_view> parts = kiln::split(plain, ":");
  const std::size_t dots = parts[0].find("..");
  const auto least = parse_integer(trimmed(parts[0].substr(0, dots)));
  const auto most =
      dots == std::string_view::npos ? least : parse_integer(trimmed(parts[0].substr(dots + 2)));
  const auto usual = parts.size() == 2 ? parse_integer(trimmed(parts[1])) : std::nullopt;
  if (!least || !most || (parts.size() > 1 && (!usual || dots == std::string_view::npos)))
    throw UserError(
        fmt::format("{} is neither a size nor a range, such as 1..64 or 1..64:8", in_quotes(text)));
  return {*least, *most, usual};
}

Domain::Domain(const Source& source, const Options& options, const Sizes& fixed) : source_(source) {
  read_ports(options, fixed);
  std::vector<int> unranged;
  for (int i = 0; i < std::ssize(ranges_); ++i)
    if (!options.ranges.contains(blueprint_.sizes[i].name)) unranged.push_back(i);
  find_relation(unranged, fixed);
  for (const int i : unranged) {
    if (i == relation_.size || fixed.contains(blueprint_.sizes[i].name)) continue;
    throw UserError(fmt::format("the size {} needs a value or a range", in_quotes(blueprint_.sizes[i].name)));
  }
  for (engine::Port& port : blueprint_.inputs)
    for (std::size_t d = 0; d < port.sizes.size(); ++d)
      if (port.sizes[d] >= 0 && values_of(port.sizes[d]) == 1) port.shape[d] = ranges_[port.sizes[d]].least;
  if (options.in_place) find_overwrites();
}

void Domain::read_ports(const Options& options, const Sizes& fixed) {
  std::vector<engine::Size>& sizes = blueprint_.sizes;
  for (const Port& port : source_.inputs) {
    if (port.gives_shape)
      throw UserError(fmt::format(
          "the model takes a shape from the values of {}, so it has no ranges and no engine", port.str()));
    engine::Port& own = blueprint_.inputs.emplace_back(engine::Port{port.name, port.dtype, port.shape});
    for (std::size_t d = 0; d < port.shape.size(); ++d) {
      const std::string& name = port.sizes[d];
      const auto known =
          static_cast<int>(std::ranges::find(sizes, name, &engine::Size::name) - sizes.begin());
      own.sizes.push_back(port.shape[d] < 0 ? known : -1);
      if (port.shape[d] >= 0 || known < std::ssize(sizes)) continue;
      if (name.empty())
        throw UserError(
            fmt::format("dimension {} of the input {} has no name, so it can have no range", d, port.str()));
      const std::int64_t value = fixed.contains(name) ? fixed.at(name) : 1;
      ranges_.push_back(options.ranges.contains(name) ? options.ranges.at(name) : Range{value, value});
      check_range(name, ranges_.back());
      sizes.push_back({name, ranges_.back().least, ranges_.back().most});
    }
  }
  for (const auto& [name, range] : options.ranges)
    if (std::ranges::count(sizes, name, &engine::Size::name) == 0)
      throw UserError(fmt::format("no input has a size named {}", in_quotes(name)));
  const auto varies = [](const Range& range) { return range.least < range.most; };
  if (std::cmp_greater(std::ranges::count_if(ranges_, varies), most_sizes) || ranges_.size() > 30)
    throw UserError(fmt::format("at most {} of up to 30 sizes may have a range", most_sizes));
  for (const Port& port : source_.outputs) blueprint_.outputs.push_back({port.name, port.dtype, port.shape});
}

Shape Domain::small_point() {
  Shape point;
  for (const Range& range : ranges_) {
    const std::int64_t least = std::max<std::int64_t>(range.least, 2);
    point.push_back(range.least == range.most ? range.least : between(least, least + least_spread));
  }
  return completed(point);
}

std::optional<Listing> Domain::listing_if_taken(const Shape& point, bool any_size) const {
  try {
    return listing_at(point, any_size);
  } catch (const UserError&) {
    return std::nullopt;
  }
}

bool Domain::holds(const Relation& relation) {
  relation_ = relation;
  return std::ranges::all_of(range(0, trials),
                             [&](std::int64_t) { return listing_if_taken(small_point(), true).has_value(); });
}

bool Domain::is_tight(const Relation& relation) {
  relation_ = relation;
  return std::ranges::all_of(range(0, trials), [&](std::int64_t) {
    Shape point = small_point();
    const std::optional<Listing> listing = listing_if_taken(point, false);
    if (!listing || --point[relation.size] < 0) return false;
    const std::optional<Listing> shorter = listing_if_taken(point, false);
    return !shorter || overruns(*shorter) > overruns(*listing);
  });
}

// Exporters give the length of a mask a name of its own, although it is that of the cache plus the new
// tokens.
void Domain::find_relation(std::span<const int> unranged, const Sizes& given) {
  const int count = static_cast<int>(ranges_.size());
  if (count < 2) return;
  // A size of 1 would broadcast to any other.
  for (const int size : unranged)
    if (!given.contains(blueprint_.sizes[size].name)) ranges_[size] = {0, max_size};
  std::vector<int> order(unranged.begin(), unranged.end());
  for (int i = count; i-- > 0;)
    if (ranges_[i].least < ranges_[i].most) order.push_back(i);
  std::vector<Relation> candidates;
  for (const int size : order)
    for (int a = 0; a < count; ++a)
      for (int b = 0; b < a; ++b)
        if (a != size && b != size) candidates.push_back({size, {b, a}});
  for (const int size : order)
    for (int a = 0; a < count; ++a)
      for (const int number : {0, 1})
        if (a != size) candidates.push_back({size, {a}, number});
  // A model that gathers from its mask takes any that is long enough, but is given just the shortest.
  const auto is_shown = [&](const Relation& relation) {
    const auto value = [&](int size) { return given.at(blueprint_.sizes[size].name); };
    const auto is_constant = [&](int size) { return ranges_[size].least > 1 && values_of(size) == 1; };
    return !given.empty() && std::ranges::count(unranged, relation.size) > 0 && relation.terms.size() == 2 &&
           value(relation.size) == value(relation.terms[0]) + value(relation.terms[1]) &&
           std::ranges::none_of(relation.terms, is_constant);
  };
  const bool takes_any = holds({});
  const auto is_meant = [&](const Relation& relation) {
    return (!takes_any || is_shown(relation) || is_tight(relation)) && holds(relation);
  };
  if (std::ranges::none_of(candidates, is_meant)) {
    relation_ = {};
    return;
  }
  engine::Size& size = blueprint_.sizes[relation_.size];
  std::vector<std::string> terms;
  for (const int term : relation_.terms) terms.push_back(in_quotes(blueprint_.sizes[term].name));
  if (relation_.number != 0) terms.emplace_back("1");
  blueprint_.relation = fmt::format("{} = {}", in_quotes(size.name), fmt::join(terms, " + "));
  if (std::ranges::count(unranged, relation_.size) == 0) return;
  size = {size.name, 0, max_size};
  ranges_[relation_.size] = {0, max_size};
}

void Domain::find_overwrites() {
  // An empty cache would not show in the graph.
  Shape point = usual();
  for (std::size_t i = 0; i < size(); ++i)
    point[i] = std::max(point[i], std::min<std::int64_t>(ranges_[i].most, 1));
  const Listing listing = listing_at(completed(point), true);
  std::set<std::int64_t> taken;
  for (std::size_t i = 0; i < listing.outputs.size(); ++i) {
    const std::optional<Overwrite> overwrite = overwrite_of(listing, listing.outputs[i]);
    if (!overwrite || !taken.insert(overwrite->position).second) continue;
    blueprint_.outputs[i].home = static_cast<int>(overwrite->position);
    blueprint_.outputs[i].growth = blueprint_.inputs[overwrite->position].growth =
        static_cast<int>(overwrite->growth);
  }
  if (taken.empty())
    throw UserError("no output appends to an input or scatters into one, so none is written in place");
}

void Domain::guard_relation(Algebra& algebra) const {
  if (relation_.size < 0) return;
  Term sum = algebra.constant(relation_.number);
  for (const Term term : relation_.terms) sum = algebra.apply(Formula::Op::add, sum, term);
  algebra.guard(relation_.size, sum);
}

bool Domain::grows() const {
  return std::ranges::any_of(blueprint_.outputs, [](const engine::Port& port) { return port.growth >= 0; });
}

std::int64_t Domain::between(std::int64_t least, std::int64_t most) {
  const double fraction = static_cast<double>(bits_() >> 11) * 0x1p-53;
  const double start = static_cast<double>(least) + 8, end = static_cast<double>(most) + 9;
  return std::clamp(static_cast<std::int64_t>(start * std::pow(end / start, fraction)) - 8, least, most);
}

Shape Domain::completed(Shape point) {
  point.resize(size());
  if (relation_.size >= 0) {
    point[relation_.size] = relation_.number;
    for (const int term : relation_.terms) point[relation_.size] += point[term];
  }
  // The room exceeds any length, also one that the model has as a constant.
  constexpr std::int64_t spare = 1 << 16;
  point.push_back(std::reduce(point.begin(), point.end()) + between(spare, 2 * spare));
  return point;
}

Shape Domain::usual() {
  Shape point;
  for (const auto& [least, most, usual] : ranges_) {
    const auto middle =
        std::sqrt(static_cast<double>(std::max<std::int64_t>(least, 1)) * static_cast<double>(most));
    point.push_back(usual.value_or(
        std::clamp<std::int64_t>(std::llround(std::exp2(std::round(std::log2(middle + 0.1)))), least, most)));
  }
  return completed(point);
}

unsigned Domain::free_sizes(const Shape& anchor) const {
  unsigned free = 0;
  for (int i = 0; i < std::ssize(ranges_); ++i)
    if (i != relation_.size && anchor[i] >= 2 &&
        std::max<std::int64_t>(ranges_[i].least, 2) < ranges_[i].most)
      free |= 1U << i;
  return free;
}

Shape Domain::corner(Shape anchor, unsigned free) {
  for (std::size_t i = 0; i < size(); ++i)
    if (free >> i & 1) anchor[i] = ranges_[i].most;
  return completed(anchor);
}

Shape Domain::draw(const Shape& anchor, unsigned free, bool high) {
  Shape point = anchor;
  for (std::size_t i = 0; i < size(); ++i) {
    const std::int64_t least = std::max<std::int64_t>(ranges_[i].least, 3);
    const std::int64_t most = std::max(ranges_[i].most, least + least_spread);
    if (free >> i & 1) point[i] = between(high ? most - least_spread / 4 : least, most);
  }
  return completed(point);
}

std::vector<std::vector<Shape>> Domain::probes() {
  const Shape middle = usual();
  std::vector<Shape> anchors{middle};
  for (int i = 0; i < std::ssize(ranges_); ++i) {
    const std::size_t before = anchors.size();
    for (std::int64_t own = 0; i != relation_.size && own <= 2; ++own) {
      if (own == std::min<std::int64_t>(middle[i], 2) || own > ranges_[i].most ||
          (own < 2 && own < ranges_[i].least))
        continue;
      for (std::size_t j = 0; j < before; ++j)
        anchors.emplace_back(Shape(anchors[j]))[i] =
            own < 2 ? own : std::min<std::int64_t>(ranges_[i].most, 16);
    }
  }
  std::vector<std::vector<Shape>> classes;
  for (const Shape& anchor : anchors) {
    std::vector<Shape>& points = classes.emplace_back();
    const auto add = [&](const Shape& given) {
      const Shape point = completed(given);
      const auto is_within = [&](std::int64_t i) {
        return point[i] >= ranges_[i].least && point[i] <= ranges_[i].most;
      };
      if (std::ranges::all_of(range(0, std::ssize(ranges_)), is_within)) points.push_back(point);
    };
    const unsigned free = free_sizes(anchor);
    add(anchor);
    for (int i = 0; (free != 0 || grows()) && i < random_probes; ++i) {
      Shape point = anchor;
      for (std::size_t d = 0; d < size(); ++d) {
        if ((free >> d & 1) == 0) continue;
        const std::int64_t least = std::max<std::int64_t>(ranges_[d].least, 2), most = ranges_[d].most;
        // The ends are likely, and so are sizes that leave rows aligned.
        const std::int64_t any = between(least, most), aligned = std::max(any / 8 * 8, least);
        point[d] = std::array{least, most, aligned, aligned, any, any}.at(bits_() % 6);
      }
      add(point);
    }
    for (std::size_t d = 0; d < size(); ++d) {
      Shape point = anchor;
      const std::int64_t least = std::max<std::int64_t>(ranges_[d].least, 2);
      for (point[d] = least;
           (free >> d & 1) != 0 && point[d] <= std::min(ranges_[d].most, least + longest_line); ++point[d])
        add(point);
    }
  }
  return classes;
}

std::vector<Shape> Domain::shapes_at(const Shape& point) const {
  std::vector<Shape> shapes;
  for (const engine::Port& port : blueprint_.inputs) {
    Shape& shape = shapes.emplace_back(port.shape);
    for (std::size_t d = 0; d < shape.size(); ++d)
      if (port.sizes[d] >= 0) shape[d] = point[port.sizes[d]];
  }
  return shapes;
}

Listing Domain::listing_at(const Shape& point, bool any_size) const {
  return source_.specialize(shapes_at(point), {}, any_size);
}

Ends Domain::ends_at(const Shape& point, const Listing& listing) const {
  const auto view_of = [&](const engine::Port& port, const Shape& shape) {
    Shape room = shape;
    if (port.growth >= 0) room[port.growth] = point.back();
    return View{shape, View::row_major(room).strides};
  };
  Ends ends;
  for (const Shape& shape : shapes_at(point))
    ends.inputs.push_back(view_of(blueprint_.inputs[ends.inputs.size()], shape));
  for (int i = 0; i < std::ssize(blueprint_.outputs); ++i) {
    const engine::Port& port = blueprint_.outputs[i];
    if (port.home >= 0) ends.outputs[i] = {view_of(port, listing.nodes[listing.outputs[i]].shape), port.home};
  }
  return ends;
}

}  // namespace kiln::graph
