#include "tools/kiln/kernel_options.h"

#include <fmt/format.h>

#include "kiln/simulator.h"
#include "runtime/files.h"
#include "runtime/notice.h"
#include "runtime/text.h"

namespace kiln::cli {

void KernelOptions::declare_kernel(Command& command) {
  command.required("KERNEL", name, "A stock kernel (see 'kiln list'), FILE.cpp or FILE.cpp:NAME");
  command.option("NAME=VALUE", settings, "Sizes and options, such as m=4096 dtype=fp16 b.dense=n");
  command.option("--in", inputs, "ARG=FILE.npy: an input, which also gives sizes; the others are random");
  command.option("--schedule", schedules, "Schedule keys to pin, such as \"tile=128x256x64 work=streamk\"");
  command.option("--records", records, "The file of tuning records, or 'none'");
}

void KernelOptions::declare(Command& command) {
  declare_kernel(command);
  declare_device(command);
}

void KernelOptions::declare_device(Command& command) {
  command.option("--target", target, "Such as sm_90a; by default the GPU's, or sm_90a");
  command.option("--device", device_kind, "auto, gpu or sim");
  command.option("--seed", seed, "Of the random inputs and the simulator's interleaving");
}

Problem KernelOptions::problem() const {
  return {name, fmt::format("{}", fmt::join(settings, " ")), parse_files("--in", inputs)};
}

void KernelOptions::protect_from(const Paths& outputs) const {
  check_apart_from_kernel(outputs, name);
  if (records != "none") check_apart(outputs, {records});
}

Schedule KernelOptions::schedule() const {
  return Schedule::parse(fmt::format("{}", fmt::join(schedules, " ")));
}

Kernel KernelOptions::kernel(const Problem& problem) const {
  const Kernel scheduled = problem.kernel().with(schedule());
  return records.empty() ? scheduled : scheduled.with_records(records == "none" ? "" : records);
}

std::shared_ptr<Device> KernelOptions::device(bool announce) const {
  std::string kind = lower_case(device_kind);
  if (kind != "auto" && kind != "gpu" && kind != "sim")
    throw UserError(fmt::format("--device takes auto, gpu or sim, not {}", in_quotes(device_kind)));
  std::optional<Target> wanted;
  if (!target.empty()) wanted = parse_target(lower_case(target));
  if (const std::string preset = lower_case(trimmed(environment("KILN_DEVICE")));
      kind == "auto" && !preset.empty() && preset != "auto") {
    const DeviceInfo& info = default_device()->info();
    kind = info.simulated ? "sim" : "gpu";
    wanted = wanted.value_or(target_of(info));
  }
  if (kind != "sim") {
    try {
      const DeviceInfo& info = gpu()->info();
      if (!wanted || wanted == target_of(info)) return gpu();
      throw DeviceError(fmt::format("{} runs {} code, not {}", info.name, name_of(target_of(info)), target));
    } catch (const DeviceError& error) {
      if (kind == "gpu") throw;
      log_event(error.what());
      if (announce)
        notify_once(fmt::format("no usable GPU{}, so this runs in the simulator (--device gpu says why)",
                                wanted ? " for " + target : ""));
    }
  }
  return make_simulator({.device = typical_device(wanted.value_or(Target::sm_90a)), .seed = seed});
}

}  // namespace kiln::cli
