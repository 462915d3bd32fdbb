#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdio>

#include "kiln/error.h"
#include "runtime/files.h"
#include "tools/kiln/command.h"

namespace kiln::cli {

void Command::required(const std::string& name, std::string& value, const std::string& help) {
  app_.add_option(name, value, help)->required();
}

void Command::option(const std::string& name, std::string& value, const std::string& help) {
  app_.add_option(name, value, help)->capture_default_str();
}

void Command::option(const std::string& name, std::uint64_t& value, const std::string& help) {
  // CLI11's own conversion would wrap a negative number and read 010 as octal.
  const auto read = [name, &value](const std::string& text) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size())
      throw UserError(name + " takes a whole number from 0 to 2^64 - 1, not " + in_quotes(text));
  };
  app_.add_option_function<std::string>(name, read, help)->type_name("N")->default_str(std::to_string(value));
}

void Command::option(const std::string& name, std::vector<std::string>& values, const std::string& help) {
  app_.add_option(name, values, help)->allow_extra_args(!name.starts_with('-'));
}

void Command::flag(const std::string& name, bool& value, const std::string& help) {
  app_.add_flag(name, value, help);
}

void Command::action(std::function<Status()> run) {
  app_.callback([run = std::move(run), &status = status_] { status = run(); });
}

namespace {

Status dispatch(int argc, char** argv) {
  CLI::App app("Kiln compiles tile-level kernels, and runs them on a GPU or in a simulator.", "kiln");
  app.set_version_flag("--version", "kiln " KILN_VERSION);
  app.require_subcommand(0, 1);
  Status status = Status::success;
  [[maybe_unused]] const auto add = [&](const char* name, const char* summary, void (*define)(Command&)) {
    Command command(*app.add_subcommand(name, summary), status);
    define(command);
  };
#ifdef KILN_HAS_COMPILER
  add("list", "List the stock kernels, or those of a .cpp file", define_list);
  add("run", "Run a kernel on .npy files or on random inputs", define_run);
  add("emit", "Print a kernel's CUDA, PTX, cubin or IR", define_emit);
  add("tune", "Rank a kernel's schedules, and record the best", define_tune);
  add("build", "Compile a kernel ahead of time, with a plain C launcher", define_build);
  add("cache", "Show or clear the cache", define_cache);
  add("doctor", "Report the GPU, the driver, NVRTC and the cache", define_doctor);
  add("check", "Check that the GPU computes what it should", define_check);
  add("bench", "Time kernels against cuBLAS", define_bench);
  add("graph", "Fuse and run an ONNX model", define_graph);
#endif
#ifdef KILN_HAS_SIM_COMMAND
  add("sim", "Run and check a .ptx or .cu file in the simulator", define_sim);
#endif
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return Status::success;
  } catch (const CLI::ParseError& error) {
    throw UserError(std::string(error.what()) + " (see --help)");
  }
  if (app.get_subcommands().empty()) {
    std::fputs(app.help().c_str(), stderr);
    return Status::refused;
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout)) throw UserError("cannot write to standard output");
  return status;
}

int report(const char* message, Status status) {
  std::fprintf(stderr, "kiln: %s\n", message);
  return static_cast<int>(status);
}

}  // namespace
}  // namespace kiln::cli

int main(int argc, char** argv) {
  using kiln::cli::report;
  using kiln::cli::Status;
  try {
    return static_cast<int>(kiln::cli::dispatch(argc, argv));
  } catch (const kiln::HazardError& error) {
    return report(error.what(), Status::failed);
  } catch (const std::bad_alloc&) {
    return report("the host is out of memory", Status::refused);
  } catch (const std::exception& error) {
    return report(error.what(), Status::refused);
  }
}
