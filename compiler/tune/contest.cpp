#include "compiler/tune/contest.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <numeric>
#include <optional>
#include <thread>
#include <utility>

#include "compiler/jit/records.h"
#include "runtime/cuda/cublas.h"
#include "runtime/notice.h"

namespace kiln::detail {
namespace {

constexpr double rotated_bytes = 160e6;
constexpr std::size_t most_copies = 48;
constexpr double shortest_rest = 2000;  // in microseconds
constexpr double reference_seconds = 0.02;

/// Contestants whose results agree.
struct Group {
  Outputs outputs;
  std::string failure;
  std::vector<Contestant*> members;

  /// cuBLAS breaks a tie.
  [[nodiscard]] std::size_t votes() const {
    if (!failure.empty()) return 0;
    return 2 * members.size() + std::ranges::count(members, cublas_name, &Contestant::name);
  }
};

/// Reuses the host's memory, since touching new pages takes longer than the copy.
void download_again(const Outputs& outputs, Device& device, std::span<const Argument> arguments) {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& host = outputs[i].tensor();
    if (host.data && host.extent() > 0) device.copy(host.data, arguments[i].tensor.data, host.extent());
  }
}

bool agree(const Outputs& a, const Outputs& b, double tolerance) {
  return std::ranges::equal(a, b, [&](const HostArray& x, const HostArray& y) {
    return !x.tensor().data || kiln::agree(x, y, tolerance);
  });
}

}  // namespace

Contestant Contestant::of(std::string name, const Kernel& kernel) {
  return {std::move(name),
          [kernel](std::span<const Argument> arguments, Stream stream) { kernel.on(stream)(arguments); }};
}

Contestant Contestant::cublas(const std::shared_ptr<Device>& device, std::span<const Argument> arguments,
                              int choice) {
  Contestant contestant{.name = std::string(cublas_name)};
  try {
    contestant.launch = [gemm = std::make_shared<cuda::CublasGemm>(device, arguments, choice)](
                            std::span<const Argument> given, Stream stream) {
      Workspace workspace(gemm->pool(), stream);
      gemm->launch(given, workspace);
    };
  } catch (const Error& error) {
    contestant.failure = error.what();
  }
  return contestant;
}

Contest::Contest(std::shared_ptr<Device> device, const Declaration& declaration,
                 std::span<const Argument> arguments)
    : device_(std::move(device)),
      declaration_(declaration),
      originals_(arguments),
      region_of_(arguments.size(), -1) {
  std::vector<int> order(arguments.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int i) { return arguments[i].tensor.data; });
  for (const int i : order) {
    const Tensor& tensor = arguments[i].tensor;
    if (arguments[i].kind != Argument::Kind::tensor || tensor.extent() == 0) continue;
    auto* begin = static_cast<std::byte*>(tensor.data);
    if (regions_.empty() || begin >= regions_.back().begin + regions_.back().bytes)
      regions_.push_back({.begin = begin});
    Region& region = regions_.back();
    region.bytes = std::max(region.bytes, begin - region.begin + tensor.extent());
    region.read |= declaration.parameters[i].access != Access::out;
    region.written |= declaration.parameters[i].access != Access::in;
    region_of_[i] = static_cast<int>(regions_.size()) - 1;
  }
  add_copy();
  if (declaration.reference) reference_.emplace(declaration, *device_, arguments);
}

std::size_t Contest::bytes() const {
  std::size_t total = 0;
  for (const Argument& argument : originals_) {
    const Tensor& tensor = argument.tensor;
    if (argument.kind == Argument::Kind::tensor)
      total += std::min<std::size_t>(tensor.extent(), tensor.count() * size_of(tensor.dtype));
  }
  return total;
}

void Contest::add_copy() {
  Copy copy{.arguments = {originals_.begin(), originals_.end()}};
  for (const Region& region : regions_) {
    const std::size_t skew = reinterpret_cast<std::uintptr_t>(region.begin) % 256;
    const Array& memory =
        copy.memory.emplace_back(uint8, Shape{static_cast<std::int64_t>(skew + region.bytes)}, device_);
    copy.begins.push_back(static_cast<std::byte*>(memory.tensor().data) + skew);
    if (region.read) device_->copy(copy.begins.back(), region.begin, region.bytes);
  }
  for (std::size_t i = 0; i < originals_.size(); ++i) {
    void*& data = copy.arguments[i].tensor.data;
    if (const int region = region_of_[i]; region >= 0)
      data = copy.begins[region] + (static_cast<std::byte*>(data) - regions_[region].begin);
  }
  copies_.push_back(std::move(copy));
}

void Contest::reset_outputs(const Copy& copy) {
  for (std::size_t i = 0; i < regions_.size(); ++i) {
    const Region& region = regions_[i];
    if (region.written && region.read) device_->copy(copy.begins[i], region.begin, region.bytes);
    if (region.written && !region.read) device_->fill(copy.begins[i], 0xff, region.bytes, nullptr);
  }
}

void Contest::attempt(Contestant& contestant, const std::function<void()>& action) {
  if (!contestant.failure.empty()) return;
  try {
    action();
  } catch (const Error& error) {
    contestant.failure = error.what();
    contestant.wrong = dynamic_cast<const HazardError*>(&error) != nullptr;
    try {
      device_->synchronize(nullptr);
    } catch (const DeviceError&) {
      // A fault in a kernel spoils the context, and every other contestant would be blamed for it.
      throw DeviceError(fmt::format("{} with \"{}\": {}", declaration_.name, contestant.name, error.what()));
    }
  }
}

void Contest::check(std::span<Contestant* const> contestants, const Progress& progress, int runs) {
  // Two right results may err in opposite directions.
  const double tolerance = 2 * tolerance_for(declaration_, originals_);
  const Copy& copy = copies_.front();
  std::vector<Group> groups;
  Outputs outputs;
  for (std::size_t done = 0; Contestant* contestant : contestants) {
    const auto run = [&] {
      log_event("checking " + contestant->name);
      reset_outputs(copy);
      contestant->launch(copy.arguments, nullptr);
      device_->synchronize(nullptr);
      if (outputs.empty()) {
        outputs = download_outputs(declaration_, *device_, copy.arguments);
      } else {
        download_again(outputs, *device_, copy.arguments);
      }
      auto group = std::ranges::find_if(groups, [&](const Group& known) {
        return known.failure.empty() && agree(outputs, known.outputs, tolerance);
      });
      if (group == groups.end()) {
        const Comparison comparison =
            reference_ ? reference_->compare(outputs, reference_seconds) : Comparison();
        group = groups.insert(groups.end(), comparison ? Group{.outputs = std::exchange(outputs, {})}
                                                       : Group{.failure = comparison.str()});
      }
      group->members.push_back(contestant);
    };
    for (int i = 0; i < runs; ++i) attempt(*contestant, run);
    if (progress) progress(++done, contestants.size());
  }
  const auto best = std::ranges::max_element(groups, {}, &Group::votes);
  for (const Group& group : groups) {
    if (&group == &*best && group.failure.empty()) continue;
    for (Contestant* member : group.members) {
      member->wrong = true;
      member->failure =
          !group.failure.empty() ? group.failure
          : std::ranges::count(best->members, member) > 0
              ? "wrong: its result changes from run to run"
              : fmt::format("wrong: its result differs from that of \"{}\"", best->members.front()->name);
    }
  }
}

void Contest::time(std::span<Contestant* const> contestants, const Method& method) {
  const auto wanted =
      static_cast<std::size_t>(rotated_bytes / static_cast<double>(std::max<std::size_t>(bytes(), 1))) + 1;
  while (copies_.size() < std::min(wanted, most_copies)) add_copy();
  const std::size_t calls = std::max(copies_.size(), method.least_calls);

  std::vector<std::unique_ptr<Recording>> recordings(contestants.size());
  for (std::size_t i = 0; i < contestants.size(); ++i) {
    attempt(*contestants[i], [&] {
      recordings[i] = device_->record([&](Stream stream) {
        for (std::size_t call = 0; call < calls; ++call)
          contestants[i]->launch(copies_[call % copies_.size()].arguments, stream);
      });
    });
  }
  device_->synchronize(nullptr);
  std::vector<std::vector<double>> samples(contestants.size());
  double unrested = 0;
  for (int round = 0; round <= method.replays; ++round) {
    for (std::size_t turn = 0; turn < contestants.size(); ++turn) {
      // The card slows as it warms, so every other round goes backwards.
      const std::size_t i = round % 2 == 0 ? turn : contestants.size() - 1 - turn;
      attempt(*contestants[i], [&] {
        const double microseconds = recordings[i]->replay();
        if (round > 0) samples[i].push_back(microseconds / static_cast<double>(calls));
        unrested += microseconds;
      });
      if (method.rests && unrested > shortest_rest)
        std::this_thread::sleep_for(std::chrono::duration<double, std::micro>(std::exchange(unrested, 0)));
    }
  }
  for (std::size_t i = 0; i < contestants.size(); ++i) {
    std::ranges::sort(samples[i]);
    if (contestants[i]->failure.empty()) contestants[i]->microseconds = samples[i][samples[i].size() / 2];
  }
  recordings.clear();
  WorkspacePool::of(device_)->trim();
}

}  // namespace kiln::detail
