// Small tasks share a launch, as its phases. Independent ones then run side by side, as products of unequal
// widths do. On request, a run of tiny ones that depend on each other follows by waits within the launch.
#include <algorithm>
#include <set>

#include "compiler/graph/draft.h"

namespace kiln::graph {
namespace {

using Form = Recipe::Form;

// Each phase has code of its own, so these bound the time of compiling.
constexpr std::size_t most_tasks = 8;
constexpr std::size_t most_arguments = 56;
/// How many launches a task may overtake.
constexpr std::size_t farthest = 4;
// A larger task fills a GPU by itself, and gains more from the schedules that a shared launch lacks.
constexpr double most_bytes = 8e6;
constexpr double most_flops = 1.5e9;
/// Of the results of tasks that wait for each other.
constexpr std::int64_t most_chained_elements = 8192;

struct Group {
  std::vector<int> tasks;
  std::set<int> read;
  std::set<int> written;
  std::size_t arguments = 0;
  bool small = false;
  bool tiny = false;
  bool multiplies = false;  ///< On tensor cores, which leaves room for few CTAs.

  [[nodiscard]] bool has_room_for(const Group& other) const {
    return tasks.size() + other.tasks.size() <= most_tasks && arguments + other.arguments <= most_arguments;
  }

  /// Two tasks never write the same element, unless the later one reads it too.
  [[nodiscard]] bool conflicts_with(const Group& other) const {
    const auto meet = [](const std::set<int>& one, const std::set<int>& two) {
      return std::ranges::any_of(one, [&](int buffer) { return two.contains(buffer); });
    };
    return meet(read, other.written) || meet(written, other.read);
  }

  void take(const Group& other) {
    tasks.insert(tasks.end(), other.tasks.begin(), other.tasks.end());
    read.insert(other.read.begin(), other.read.end());
    written.insert(other.written.begin(), other.written.end());
    arguments += other.arguments;
    tiny = tiny && other.tiny;
  }
};

double flops_of(const Task& task) {
  if (!task.node || task.node->kind != Kind::dot) return 0;
  return 2.0 * static_cast<double>(count_of(task.node->shape) * task.node->parts() *
                                   task.operands[0].view.sizes.back());
}

Group group_of(int index, const Task& task, const Binding& binding) {
  Group group{.tasks = {index}, .arguments = binding.arguments.size()};
  for (const Slot& slot : task.operands) group.read.insert(slot.buffer);
  std::int64_t elements = 0;
  for (const Slot& slot : task.results) {
    group.written.insert(slot.buffer);
    if (task.node && (task.node->kind == Kind::scatter || task.node->callee)) group.read.insert(slot.buffer);
    elements += count_of(slot.view.sizes);
  }
  if (binding.recipes.empty()) return group;
  const Form form = binding.recipes[0].form;
  const bool gathers = form == Form::gather || form == Form::take || form == Form::bag;
  double bytes = 0;
  for (const auto& argument : std::span(binding.arguments).subspan(gathers ? 1 : 0))
    if (const Slot* slot = std::get_if<Slot>(&argument))
      bytes += static_cast<double>(count_of(slot->view.sizes)) * size_of(slot->dtype);
  // A long reduction into few results needs a cluster.
  const bool is_wide = form != Form::rows || bytes < 64e3 * static_cast<double>(elements);
  const bool suits = form <= Form::copy || gathers;
  group.multiplies = form == Form::matrix;
  group.small = suits && is_wide && bytes <= most_bytes && flops_of(task) <= most_flops;
  group.tiny = suits && !group.multiplies && elements <= most_chained_elements &&
               (group.small || form == Form::vector);
  return group;
}

}  // namespace

std::vector<std::vector<int>> join_tasks(const Layout& layout, std::span<const Binding> bindings,
                                         bool chain) {
  std::vector<Group> groups;
  for (int index = 0; index < std::ssize(bindings); ++index) {
    const Group own = group_of(index, layout.tasks[index], bindings[index]);
    Group* home = nullptr;
    for (std::size_t back = 1; own.small && back <= std::min(farthest, groups.size()); ++back) {
      Group& earlier = groups[groups.size() - back];
      if (earlier.conflicts_with(own)) break;
      if (earlier.small && earlier.multiplies == own.multiplies && earlier.has_room_for(own)) home = &earlier;
    }
    home ? home->take(own) : groups.push_back(own);
  }
  std::vector<std::vector<int>> launches;
  for (auto group = groups.begin(); group != groups.end();) {
    // The longest starts first.
    std::ranges::sort(group->tasks, {},
                      [&](int task) { return std::pair(-flops_of(layout.tasks[task]), task); });
    Group run = *group++;
    for (; chain && group != groups.end() && run.tiny && group->tiny && run.has_room_for(*group); ++group)
      run.take(*group);
    launches.push_back(run.tasks);
  }
  return launches;
}

}  // namespace kiln::graph
