#include "runtime/sim/shadow.h"

#include <utility>

#include "runtime/sim/access.h"

namespace kiln::sim {
namespace {

/// An input that every CTA reads would otherwise keep a stamp for each of them.
constexpr int max_stamps_of_other_clusters = 6;

bool is_observable(const Stamp& stamp) {
  return (stamp.flags & (Stamp::write | Stamp::strong | Stamp::queued)) == (Stamp::write | Stamp::strong);
}

}  // namespace

Shadow::Cell& Shadow::cell_at(u64 address) {
  const u64 index = address / cell_bytes;
  const u64 number = index / page_cells;
  auto& [cached, page] = recent_[number % recent_.size()];
  if (page == nullptr || cached != number) {
    auto& owned = pages_[number];
    if (!owned) owned = std::make_unique<Page>();
    cached = number;
    page = owned.get();
  }
  return (*page)[index % page_cells];
}

u32 Shadow::new_node(const Stamp& stamp, u32 next) {
  if (free_node_ == none) {
    nodes_.push_back({stamp, next});
    return static_cast<u32>(nodes_.size());
  }
  const u32 index = free_node_;
  free_node_ = nodes_[index - 1].next;
  nodes_[index - 1] = {stamp, next};
  return index;
}

void Shadow::clear(Cell& cell) {
  while (cell.since != none) {
    const u32 index = cell.since;
    cell.since = std::exchange(nodes_[index - 1].next, free_node_);
    free_node_ = index;
  }
  if (cell.quarters != none) {
    for (Cell& quarter : *quarters_[cell.quarters - 1]) clear(quarter);
    free_quarters_.push_back(cell.quarters);
  }
  cell = {};
}

void Shadow::split(Cell& cell) {
  if (free_quarters_.empty()) {
    quarters_.push_back(std::make_unique<std::array<Cell, 4>>());
    free_quarters_.push_back(static_cast<u32>(quarters_.size()));
  }
  const u32 quarters = free_quarters_.back();
  free_quarters_.pop_back();
  for (Cell& quarter : *quarters_[quarters - 1]) {
    quarter.write = cell.write;
    u32 last = none;
    for (u32 index = cell.since; index != none; index = nodes_[index - 1].next) {
      const u32 copy = new_node(Stamp(nodes_[index - 1].stamp), none);
      (last == none ? quarter.since : nodes_[last - 1].next) = copy;
      last = copy;
    }
  }
  clear(cell);
  cell.quarters = quarters;
}

void Shadow::overwrite(Cell& cell, u64 address, Access& access) {
  // A read that is still under way makes the better report, so it comes first.
  bool observed = false;
  for (u32 index = cell.since; index != none; index = nodes_[index - 1].next) {
    const Stamp& theirs = nodes_[index - 1].stamp;
    if (!observed || !is_observable(theirs)) access.follow(theirs, address);
    observed |= theirs.has(Stamp::observes);
  }
  if (cell.write.time != 0) {
    access.follow(cell.write, address);
  } else if (access.needs_data && cell.since == none) {
    access.report_unwritten(address);
  }
  clear(cell);
  cell.write = access.stamp;
}

void Shadow::append(Cell& cell, u64 address, Access& access) {
  Stamp mine = access.stamp;
  bool written = cell.write.time != 0;
  if (written) access.follow(cell.write, address);

  bool merged = false;
  bool observed = false;
  int from_other_clusters = 0;
  for (u32* link = &cell.since; *link != none;) {
    Node& node = nodes_[*link - 1];
    Stamp& theirs = node.stamp;
    written |= theirs.has(Stamp::write);
    const int either = theirs.flags | mine.flags;
    if ((either & Stamp::write) != 0 && (theirs.flags & mine.flags & Stamp::strong) == 0 &&
        !(observed && is_observable(theirs))) {
      access.follow(theirs, address);
    }
    observed = observed ||
               (theirs.has(Stamp::observes) && !mine.has(Stamp::strong) && access.shares_or_follows(theirs));
    if (mine.has(Stamp::observes) && mine.has(Stamp::write) && is_observable(theirs)) {
      // An atomic stands for the writes that it saw, so a counter keeps one stamp.
      theirs.lanes = 0;
    } else if (theirs.cluster != mine.cluster) {
      if (++from_other_clusters > max_stamps_of_other_clusters) theirs.lanes = 0;
    } else if (theirs.slot == mine.slot && theirs.flags == mine.flags) {
      if (theirs.time != mine.time || theirs.pc != mine.pc) {
        theirs.lanes &= ~mine.lanes;
      } else if (mine.has(Stamp::observes)) {
        // It moves to the front, past the writes that it has now seen.
        mine.lanes |= std::exchange(theirs.lanes, 0);
      } else {
        theirs.lanes |= mine.lanes;
        merged = true;
      }
    }
    if (theirs.lanes != 0) {
      link = &node.next;
    } else {
      const u32 index = *link;
      *link = std::exchange(node.next, free_node_);
      free_node_ = index;
    }
  }
  if (!written && access.needs_data) access.report_unwritten(address);
  if (!merged) cell.since = new_node(mine, cell.since);
}

void Shadow::visit(Cell& cell, u64 begin, u64 size, u64 from, u64 to, Access& access) {
  const bool whole = from <= begin && begin + size <= to;
  const bool replaces = (access.stamp.flags & (Stamp::write | Stamp::strong)) == Stamp::write;
  if (cell.quarters == none) {
    if (whole) return replaces ? overwrite(cell, begin, access) : append(cell, begin, access);
    split(cell);
  }
  const u64 step = size / 4;
  u64 start = begin;
  for (Cell& quarter : *quarters_[cell.quarters - 1]) {
    if (start < to && from < start + step) visit(quarter, start, step, from, to, access);
    start += step;
  }
  if (whole && replaces) {
    clear(cell);
    cell.write = access.stamp;
  }
}

void Shadow::record(u64 address, u64 bytes, Access& access) {
  const u64 end = address + bytes;
  for (u64 begin = address / cell_bytes * cell_bytes; begin < end; begin += cell_bytes) {
    visit(cell_at(begin), begin, cell_bytes, address, end, access);
  }
}

void Shadow::forget(u64 address, u64 bytes) {
  for (u64 offset = 0; offset < bytes; offset += cell_bytes) clear(cell_at(address + offset));
}

}  // namespace kiln::sim
