#include "compiler/graph/draft.h"

#include "compiler/graph/doubles.h"
#include "compiler/graph/packing.h"
#include "runtime/stopwatch.h"

namespace kiln::graph {

Draft::Draft(Listing listing, const Ends& ends, const Options& options, const Draft* other)
    : before(std::move(listing)) {
  const Stopwatch watch;
  after = rewrite(without_doubles(before), {options.dtype, options.fuse, options.vector_rows}, report);
  rewrite_seconds = watch.seconds();
  layout = lay_out(after, ends);
  for (const Task& task : layout.tasks)
    apart_.push_back(binding_of(task, layout.buffers,
                                {options.dtype, options.vector_rows, ends.any_size, options.tf32_convolutions,
                                 !options.schedules.empty()}));
  if (!options.fuse || !options.join) {
    unjoin();
    return;
  }
  const auto same_buffers = [](const Task& a, const Task& b) {
    return std::ranges::equal(a.operands, b.operands, {}, &Slot::buffer, &Slot::buffer) &&
           std::ranges::equal(a.results, b.results, {}, &Slot::buffer, &Slot::buffer);
  };
  const bool is_alike = other && std::ranges::equal(layout.tasks, other->layout.tasks, same_buffers) &&
                        std::ranges::equal(apart_, other->apart_, {}, &Binding::key, &Binding::key);
  layout.launches = is_alike ? other->layout.launches : join_tasks(layout, apart_, options.chain);
  bind_launches();
}

void Draft::unjoin() {
  layout.launches.clear();
  for (int task = 0; task < std::ssize(layout.tasks); ++task) layout.launches.push_back({task});
  bind_launches();
}

void Draft::bind_launches() {
  bindings.clear();
  for (const std::vector<int>& tasks : layout.launches) {
    auto& [recipes, arguments] = bindings.emplace_back();
    for (const int task : tasks) {
      recipes.insert(recipes.end(), apart_[task].recipes.begin(), apart_[task].recipes.end());
      arguments.insert(arguments.end(), apart_[task].arguments.begin(), apart_[task].arguments.end());
    }
  }
  pack_scratch(layout);
}

}  // namespace kiln::graph
