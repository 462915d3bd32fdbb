#include "runtime/replayer.h"

#include <fmt/core.h>

#include <algorithm>
#include <list>
#include <numeric>
#include <utility>

#include "runtime/files.h"
#include "runtime/overlap.h"

namespace kiln {
namespace {

constexpr std::size_t most_recordings = 16;

/// What runs that cannot overlap share.
struct Lane {
  struct Run {
    std::vector<void*> pointers;
    Shape sizes;
    std::unique_ptr<Recording> recording;  ///< Null after the first time.
  };

  std::shared_ptr<void> buffer;
  std::list<Run> runs;  ///< The latest first.
  int generation = 0;
};

}  // namespace

void check_reachable(const std::string& name, const Tensor& tensor, Device& device, bool ask_device) {
  if (tensor.count() == 0) return;
  if (!tensor.data || reinterpret_cast<std::uintptr_t>(tensor.data) % size_of(tensor.dtype) != 0) {
    throw UserError(fmt::format("{} has a null pointer, or one that is not a multiple of its element's size",
                                in_quotes(name)));
  }
  if (ask_device && !device.reaches(tensor.data)) {
    throw UserError(fmt::format("{} is not in memory that {} can reach; copy it there", in_quotes(name),
                                device.info().name));
  }
}

Replayer::Replayer(std::shared_ptr<Device> device, std::size_t buffer_bytes, std::vector<std::string> names,
                   std::vector<int> homes)
    : device_(std::move(device)),
      buffer_bytes_(buffer_bytes),
      names_(std::move(names)),
      homes_(std::move(homes)) {}

void Replayer::check(std::span<const Tensor> inputs, std::span<const Tensor> outputs, bool ask_device) const {
  const int first_output = static_cast<int>(inputs.size());
  const auto tensor = [&](int i) -> const Tensor& {
    return i < first_output ? inputs[i] : outputs[i - first_output];
  };
  std::vector<int> order(names_.size());
  std::iota(order.begin(), order.end(), 0);
  for (const int i : order) check_reachable(names_[i], tensor(i), *device_, ask_device);
  std::ranges::sort(order, {}, [&](int i) { return tensor(i).data; });
  for (auto one = order.begin(); one != order.end(); ++one) {
    const void* end = static_cast<std::byte*>(tensor(*one).data) + tensor(*one).extent();
    for (auto next = one + 1; next != order.end() && tensor(*next).data < end; ++next) {
      const auto [other, output] = std::minmax(*one, *next);
      if (output < first_output || homes_[output - first_output] == other ||
          !overlap(tensor(output), tensor(other)))
        continue;
      throw UserError(fmt::format("the output {} overlaps {}; give it memory of its own",
                                  in_quotes(names_[output]), in_quotes(names_[other])));
    }
  }
}

void Replayer::forget() {
  const std::scoped_lock lock(mutex_);
  ++generation_;
}

void Replayer::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                   std::span<const std::int64_t> sizes, Stream stream, const Enqueue& enqueue) {
  const StreamKey key = StreamKey::of(*device_, stream);
  const bool capturing = key.capture != 0;
  const std::scoped_lock lock(mutex_);
  Lanes::Lease lease(lanes_, stream, key);
  Lane& lane = lease.contents<Lane>();
  if (!lane.buffer) lane.buffer = allocate_owned(device_, buffer_bytes_);
  if (std::exchange(lane.generation, generation_) != generation_) lane.runs.clear();
  auto* const buffer = static_cast<std::byte*>(lane.buffer.get());
  std::vector<void*> pointers;
  pointers.reserve(names_.size());
  for (const auto tensors : {inputs, outputs})
    for (const Tensor& tensor : tensors) pointers.push_back(tensor.data);
  const auto known = std::ranges::find_if(lane.runs, [&](const Lane::Run& run) {
    return std::ranges::equal(run.sizes, sizes) && run.pointers == pointers;
  });
  if (known != lane.runs.end()) {
    lane.runs.splice(lane.runs.begin(), lane.runs, known);
    if (!known->recording) known->recording = device_->record([&](Stream own) { enqueue(buffer, own); });
    return known->recording->launch(stream);
  }
  // Memory that a graph allocates does not exist yet while the graph is captured.
  check(inputs, outputs, !capturing && pointers != reached_);
  if (capturing) captured_ = true;
  enqueue(buffer, stream);
  // Making a CUDA graph costs more than launching, so memory that may never come again gets none.
  if (capturing || device_->info().simulated) return;
  reached_ = pointers;
  lane.runs.push_front({std::move(pointers), {sizes.begin(), sizes.end()}});
  if (lane.runs.size() > most_recordings) lane.runs.pop_back();
}

}  // namespace kiln
