// What it costs for one phase to follow another.
#include <fmt/format.h>

#include "compiler/tune/contest.h"
#include "kiln/kiln.h"
#include "tools/kiln/bench.h"

namespace kiln::cli {
namespace {

/// Each tile stores one number, and must follow all tiles of the phase before.
void relay(Out y, const Scalar& pairs) {
  for (auto pair : each(pairs)) {
    for (auto i : tiles(each(y.size(0)))) y(y.size(0) - 1 - i) = 2 * pair;
    for (auto i : tiles(each(y.size(0)))) y(i) = 2 * pair + 1;
  }
}

double microseconds(const std::shared_ptr<Device>& device, const Kernel& kernel, int tiles, int phases) {
  const Array y(int32, {tiles}, device);
  const std::array<Argument, 2> arguments{
      {{.tensor = y.tensor()}, {.kind = Argument::Kind::integer, .integer = phases / 2}}};
  detail::Contestant own = detail::Contestant::of("kiln", kernel.on(device));
  own.launch(arguments, nullptr);
  if (y.download().values() != std::vector<double>(tiles, phases - 1))
    throw HazardError("the phases did not keep their order");
  detail::Contest(device, kernel.declaration(), arguments).time(std::array{&own}, {.replays = 5});
  if (!own.failure.empty()) throw DeviceError("phases cannot be timed: " + own.failure);
  return own.microseconds;
}

}  // namespace

std::vector<std::string> measure_phases(const std::shared_ptr<Device>& device) {
  constexpr int few = 8;
  constexpr int many = 72;
  std::vector<std::string> lines;
  for (const char* schedule : {"launches=one", "launches=several"}) {
    const Kernel kernel = jit(relay).with_records("").with(schedule);
    for (const int tiles : {1, device->info().sms}) {
      const double more =
          microseconds(device, kernel, tiles, many) - microseconds(device, kernel, tiles, few);
      lines.push_back(fmt::format("a dependent phase of {} tiles with {}: {:.2f} us", tiles, schedule,
                                  more / (many - few)));
    }
  }
  return lines;
}

}  // namespace kiln::cli
