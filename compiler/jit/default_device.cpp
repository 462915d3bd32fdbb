#include <fmt/core.h>

#include "kiln/simulator.h"
#include "kiln/target.h"
#include "runtime/files.h"
#include "runtime/notice.h"
#include "runtime/text.h"

namespace kiln {
namespace {

/// Null if the default is the GPU.
std::shared_ptr<Device> default_simulator() {
  const std::string choice = lower_case(trimmed(environment("KILN_DEVICE")));
  if (choice == "gpu") return nullptr;
  if (choice == "sim") return make_simulator();
  if (choice.starts_with("sim:"))
    return make_simulator({.device = typical_device(parse_target(choice.substr(4)))});
  if (!choice.empty() && choice != "auto")
    throw UserError(
        fmt::format("KILN_DEVICE is {}; it takes auto, gpu, sim or sim:TARGET", in_quotes(choice)));
  try {
    gpu();
    return nullptr;
  } catch (const DeviceError& error) {
    log_event(error.what());
    notify_once("no usable GPU, so kernels run in the simulator (KILN_DEVICE=gpu says why)");
    return make_simulator();
  }
}

}  // namespace

const std::shared_ptr<Device>& default_device() {
  static const std::shared_ptr<Device> simulator = default_simulator();
  return simulator ? simulator : gpu();
}

}  // namespace kiln
