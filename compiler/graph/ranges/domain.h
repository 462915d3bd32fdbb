// The sizes that a model is compiled for, and points among them.
#pragma once

#include <random>

#include "compiler/graph/layout.h"
#include "compiler/graph/ranges/algebra.h"
#include "compiler/graph/source.h"

namespace kiln::graph {

/// A point has a value for each of the blueprint's sizes, and then the room of the tensors that grow.
class Domain {
 public:
  /// A size with no range takes its value from `fixed`, which has those of one run or none. Throws
  /// `UserError`.
  Domain(const Source& source, const Options& options, const Sizes& fixed);

  /// It has the sizes and the ports.
  [[nodiscard]] const engine::Blueprint& blueprint() const { return blueprint_; }
  [[nodiscard]] std::size_t size() const { return ranges_.size(); }
  [[nodiscard]] bool grows() const;

  /// A model may treat the sizes 0 and 1 differently, and other kernels suit them. So each size has up to
  /// three classes: 0, 1 and the rest. This gives the points of each combination, with the most usual first.
  [[nodiscard]] std::vector<std::vector<Shape>> probes();
  /// A point of the classes of `anchor`, which differs from it only in the sizes of `free`, a set of bits. It
  /// may lie beyond a short range. With `high`, it lies near the ranges' ends.
  [[nodiscard]] Shape draw(const Shape& anchor, unsigned free, bool high);
  /// The sizes that take several values in the classes of `anchor`, and do not follow from others.
  [[nodiscard]] unsigned free_sizes(const Shape& anchor) const;
  /// With each size of `free` at the end of its range.
  [[nodiscard]] Shape corner(Shape anchor, unsigned free);
  [[nodiscard]] std::int64_t values_of(std::size_t size) const {
    return ranges_[size].most - ranges_[size].least + 1;
  }

  void guard_relation(Algebra& algebra) const;

  /// Throws `UserError` if the model does not take these sizes.
  [[nodiscard]] Listing listing_at(const Shape& point, bool any_size) const;
  [[nodiscard]] Ends ends_at(const Shape& point, const Listing& listing) const;

 private:
  /// A size is the sum of others and a number.
  struct Relation {
    int size = -1;
    std::vector<int> terms;
    int number = 0;
  };

  void read_ports(const Options& options, const Sizes& fixed);
  [[nodiscard]] Shape small_point();
  [[nodiscard]] std::optional<Listing> listing_if_taken(const Shape& point, bool any_size) const;
  /// These two make it the domain's. A tight one gives the least size that the model takes.
  [[nodiscard]] bool holds(const Relation& relation);
  [[nodiscard]] bool is_tight(const Relation& relation);
  void find_relation(std::span<const int> unranged, const Sizes& given);
  void find_overwrites();
  [[nodiscard]] Shape completed(Shape point);
  [[nodiscard]] Shape usual();
  [[nodiscard]] std::vector<Shape> shapes_at(const Shape& point) const;
  [[nodiscard]] std::int64_t between(std::int64_t least, std::int64_t most);

  const Source& source_;
  engine::Blueprint blueprint_;
  std::vector<Range> ranges_;
  Relation relation_;
  std::mt19937_64 bits_;
};

}  // namespace kiln::graph
