#include "compiler/graph/library.h"

#include <fmt/format.h>

#include "compiler/graph/callee.h"
#include "compiler/graph/constant.h"
#include "runtime/lanes.h"
#include "runtime/notice.h"
#include "runtime/parallel.h"

namespace kiln::graph {

std::pair<Kernel, int> Library::kernel(const Draft& draft, std::size_t launch) {
  const Binding& binding = draft.bindings[launch];
  const Node* node = draft.layout.tasks[draft.layout.launches[launch][0]].node;
  const Callee* callee = node ? node->callee.get() : nullptr;
  // The copies of a kernel share its declaration, whatever keys they pin.
  const std::string key =
      callee ? fmt::format("call {}", fmt::ptr(&callee->kernel.declaration())) : binding.key();
  const std::scoped_lock lock(mutex_);
  auto found = kernels_.find(key);
  if (found == kernels_.end()) {
    const Kernel made = callee ? callee->kernel : kernel_of(binding);
    found = kernels_
                .try_emplace(
                    key, adopted(binding.recipes.size() > 1 ? made.with("launches=one repack=off") : made),
                    static_cast<int>(kernels_.size()))
                .first;
  }
  return {callee ? adopted(callee->kernel) : found->second.first, found->second.second};
}

Kernel Library::adopted(const Kernel& kernel) const {
  return (options.records ? kernel.with_records(*options.records) : kernel).on(options.device);
}

std::shared_ptr<void> Library::weight(const Buffer& buffer) {
  const std::string key = key_of(buffer);
  std::unique_lock lock(mutex_);
  if (std::shared_ptr<void> known = weights_[key].lock()) return known;
  lock.unlock();
  std::shared_ptr<void> memory = allocate_owned(options.device, buffer.bytes);
  options.device->copy(memory.get(), packed(buffer).memory.get(), buffer.bytes);
  lock.lock();
  if (std::shared_ptr<void> known = weights_[key].lock()) return known;
  weights_[key] = memory;
  return memory;
}

std::string key_of(const Buffer& constant) {
  return fmt::format("{} {} {}", constant.constant->key(), fmt::join(constant.packing.strides, ","),
                     constant.bytes);
}

HostTensor packed(const Buffer& constant) {
  const DType dtype = constant.constant->dtype();
  HostTensor bytes = HostTensor::make(dtype, {static_cast<std::int64_t>(constant.bytes) / size_of(dtype)});
  bytes.view = constant.packing;
  copy_elements(constant.constant->value(), bytes);
  return bytes;
}

std::vector<Argument> arguments_of(const Binding& binding, std::span<void* const> bases) {
  std::vector<Argument> arguments;
  arguments.reserve(binding.arguments.size());
  for (const auto& argument : binding.arguments) {
    if (const Slot* slot = std::get_if<Slot>(&argument)) {
      const std::byte* first =
          static_cast<std::byte*>(bases[slot->buffer]) + slot->view.offset * size_of(slot->dtype);
      arguments.push_back(
          {.tensor = Tensor::strided(first, slot->dtype, slot->view.sizes, slot->view.strides)});
    } else {
      arguments.push_back(std::get<Argument>(argument));
    }
  }
  return arguments;
}

std::vector<void*> pretended_bases(const Layout& layout) {
  std::vector<void*> bases;
  for (std::uintptr_t i = 1; i <= layout.buffers.size(); ++i)
    bases.push_back(reinterpret_cast<void*>(i << 40));  // NOLINT(performance-no-int-to-ptr)
  return bases;
}

void compile_all(std::span<const int> kernel_numbers, const std::function<void(std::size_t)>& compile) {
  std::map<int, std::vector<std::size_t>> by_kernel;
  for (std::size_t i = 0; i < kernel_numbers.size(); ++i) by_kernel[kernel_numbers[i]].push_back(i);
  const std::vector<std::pair<int, std::vector<std::size_t>>> jobs(by_kernel.begin(), by_kernel.end());
  ProgressLine progress("compiling the model's kernels", jobs.size());
  parallel_for(jobs.size(), [&](std::size_t job) {
    for (const std::size_t i : jobs[job].second) compile(i);
    progress.advance();
  });
}

}  // namespace kiln::graph
