#include <fmt/core.h>
#include <unistd.h>

#include "runtime/files.h"
#include "runtime/text.h"
#include "tools/kiln/kernel_options.h"

namespace kiln::cli {
namespace {

struct EmitOptions : KernelOptions {
  std::string form = "cuda";
  std::string pass;
  std::string output;
  bool explain = false;
};

std::string render(const EmitOptions& options, const std::string& form) {
  const Problem problem = options.problem();
  const std::shared_ptr<Device> device = options.device(false);
  const Kernel kernel = options.kernel(problem).on(device);
  const Target target = target_of(device->info());
  if (options.explain) return kernel.explain(target, problem.layout()).str();
  if (form == "cuda") return kernel.source(target, problem.layout());
  if (form == "ir") return kernel.ir(options.pass.empty() ? "all" : options.pass, target, problem.layout());
  if (form == "schedules") {
    std::string table;
    for (const auto& [schedule, microseconds] : kernel.candidates(problem.layout()))
      table += fmt::format("{:9.1f} us  {}\n", microseconds, schedule.str());
    return table;
  }
  const Compiled compiled = kernel.compile(target, problem.layout());
  if (!compiled.faults.empty()) fmt::print(stderr, "kiln: ptxas reports {}\n", compiled.faults);
  return form == "ptx" ? compiled.binary.ptx : compiled.binary.cubin;
}

Status emit(const EmitOptions& options) {
  const std::string form = lower_case(options.form);
  if (form != "cuda" && form != "ptx" && form != "cubin" && form != "ir" && form != "schedules")
    throw UserError(
        fmt::format("--as takes cuda, ptx, cubin, ir or schedules, not {}", in_quotes(options.form)));
  if (!options.pass.empty() && form != "ir") throw UserError("--after goes with --as ir");
  if (options.explain && form != "cuda") throw UserError("--explain goes without --as");
  const bool to_file = !options.output.empty() && options.output != "-";
  if (form == "cubin" && !to_file && isatty(STDOUT_FILENO))
    throw UserError("a cubin is not text; give it a file with -o");
  if (to_file) options.protect_from({options.output});
  const std::string bytes = render(options, form);
  if (to_file) {
    write_file(options.output, bytes);
  } else {
    std::fwrite(bytes.data(), 1, bytes.size(), stdout);
  }
  return Status::success;
}

}  // namespace

void define_emit(Command& command) {
  const auto options = std::make_shared<EmitOptions>();
  options->declare(command);
  command.option("--as", options->form, "cuda, ptx, cubin, ir, or schedules for all that are legal");
  command.option("--after", options->pass,
                 "With --as ir: a pass, or 'trace'; by default all of them in turn");
  command.flag("--explain", options->explain, "Print the plan, what limits it, and the lines that slow it");
  command.option("-o,--output", options->output, "A file to write instead of standard output");
  command.action([options] { return emit(*options); });
}

}  // namespace kiln::cli
