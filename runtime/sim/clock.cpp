#include "runtime/sim/clock.h"

#include <algorithm>

namespace kiln::sim {

std::span<const u32> Clock::times(u32 cluster) const {
  if (!parts_) return {};
  const auto part = std::ranges::lower_bound(*parts_, cluster, {}, &Part::cluster);
  if (part == parts_->end() || part->cluster != cluster) return {};
  return *part->times;
}

Clock::Times Clock::later_of(const Times& a, const Times& b) {
  if (a == b) return a;
  const Times& longer = a->size() >= b->size() ? a : b;
  const Times& shorter = a->size() >= b->size() ? b : a;
  const std::size_t common = shorter->size();
  const u32* x = longer->data();
  const u32* y = shorter->data();
  u32 longer_leads = longer->size() > common ? 1 : 0;
  u32 shorter_leads = 0;
  for (std::size_t i = 0; i < common; ++i) {
    longer_leads |= static_cast<u32>(x[i] > y[i]);
    shorter_leads |= static_cast<u32>(y[i] > x[i]);
  }
  if (shorter_leads == 0) return longer;
  if (longer_leads == 0) return shorter;
  auto merged = std::make_shared<std::vector<u32>>(*longer);
  u32* out = merged->data();
  for (std::size_t i = 0; i < common; ++i) out[i] = std::max(x[i], y[i]);
  return merged;
}

void Clock::join(const Clock& other) {
  if (!other.parts_ || is(other)) return;
  if (!parts_) {
    parts_ = other.parts_;
    return;
  }
  std::vector<Part> merged;
  merged.reserve(std::max(parts_->size(), other.parts_->size()));
  auto theirs = other.parts_->begin();
  const auto end = other.parts_->end();
  for (const Part& mine : *parts_) {
    while (theirs != end && theirs->cluster < mine.cluster) merged.push_back(*theirs++);
    if (theirs != end && theirs->cluster == mine.cluster) {
      merged.push_back({mine.cluster, later_of(mine.times, (theirs++)->times)});
    } else {
      merged.push_back(mine);
    }
  }
  merged.insert(merged.end(), theirs, end);
  if (merged == *other.parts_) {
    parts_ = other.parts_;
  } else if (merged != *parts_) {
    parts_ = std::make_shared<const std::vector<Part>>(std::move(merged));
  }
}

void Clock::advance(u32 cluster, std::span<const Tick> ticks) {
  const std::span<const u32> old = times(cluster);
  std::size_t size = old.size();
  bool news = false;
  for (const Tick tick : ticks) {
    news |= tick.time > (tick.slot < old.size() ? old[tick.slot] : 0);
    size = std::max<std::size_t>(size, tick.slot + 1);
  }
  if (!news) return;
  auto updated = std::make_shared<std::vector<u32>>(size);
  std::ranges::copy(old, updated->begin());
  for (const Tick tick : ticks) (*updated)[tick.slot] = std::max((*updated)[tick.slot], tick.time);

  std::vector<Part> parts = parts_ ? *parts_ : std::vector<Part>{};
  const auto part = std::ranges::lower_bound(parts, cluster, {}, &Part::cluster);
  if (part != parts.end() && part->cluster == cluster) {
    part->times = std::move(updated);
  } else {
    parts.insert(part, {cluster, std::move(updated)});
  }
  parts_ = std::make_shared<const std::vector<Part>>(std::move(parts));
}

// `finished` and `visible` differ only after a relaxed barrier, so they usually share the work and the
// storage.
void Knowledge::join(const Knowledge& other) {
  const bool alike = visible.is(finished) && other.visible.is(other.finished);
  finished.join(other.finished);
  if (alike) {
    visible = finished;
  } else {
    visible.join(other.visible);
  }
  shared_proxy.join(other.shared_proxy);
  global_proxy.join(other.global_proxy);
  tensor_fenced.join(other.tensor_fenced);
}

void Knowledge::advance(u32 cluster, std::span<const Tick> ticks) {
  const bool alike = visible.is(finished);
  finished.advance(cluster, ticks);
  if (alike) {
    visible = finished;
  } else {
    visible.advance(cluster, ticks);
  }
}

}  // namespace kiln::sim
