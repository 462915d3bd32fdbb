#include "compiler/jit/nvrtc.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <memory>

#include "kiln/error.h"
#include "runtime/shared_library.h"

namespace kiln::nvrtc {
namespace {

// NVRTC's own cache would start the driver, and a hit in it would lose the report of ptxas. By default NVRTC
// also changes the whole process's stack limit while it runs, which threads that compile at once fail to
// undo.
constexpr std::array fixed_options{"--std=c++20", "--generate-line-info", "--ptxas-options=-v", "--no-cache",
                                   "--modify-stack-limit=false"};

/// A path where that is known without a search, or else the soname.
std::string library_name() {
  const char* chosen = std::getenv("KILN_NVRTC");
  if (chosen && *chosen) return chosen;
  std::error_code missing;
  // Kiln's wheel has this library in site-packages/kiln/lib, beside NVIDIA's wheel.
  const std::string wheel = own_path().parent_path() / "../../nvidia/cu13/lib";
  for (const char* folder : {wheel.c_str(), KILN_CUDA_LIBRARY_DIR, "/usr/local/cuda/lib64"})
    if (const auto path = std::string(folder) + "/libnvrtc.so.13"; std::filesystem::exists(path, missing))
      return path;
  return "libnvrtc.so.13";
}

struct Api {
  decltype(&nvrtcVersion) version{};
  decltype(&nvrtcGetErrorString) error_string{};
  decltype(&nvrtcCreateProgram) create{};
  decltype(&nvrtcDestroyProgram) destroy{};
  decltype(&nvrtcCompileProgram) compile{};
  decltype(&nvrtcGetProgramLogSize) log_size{}, ptx_size{}, cubin_size{};
  decltype(&nvrtcGetProgramLog) log{}, ptx{}, cubin{};
  std::filesystem::path path;
  int major = 0;
  int minor = 0;

  Api() {
    const SharedLibrary library(
        "NVRTC", {library_name()},
        "install CUDA 13 or the nvidia-cuda-nvrtc wheel, and name the library in KILN_NVRTC");
    library.bind(version, "nvrtcVersion");
    library.bind(error_string, "nvrtcGetErrorString");
    library.bind(create, "nvrtcCreateProgram");
    library.bind(destroy, "nvrtcDestroyProgram");
    library.bind(compile, "nvrtcCompileProgram");
    library.bind(log_size, "nvrtcGetProgramLogSize");
    library.bind(log, "nvrtcGetProgramLog");
    library.bind(ptx_size, "nvrtcGetPTXSize");
    library.bind(ptx, "nvrtcGetPTX");
    library.bind(cubin_size, "nvrtcGetCUBINSize");
    library.bind(cubin, "nvrtcGetCUBIN");
    check(version(&major, &minor));
    path = library.path();
    if (major < 13) {
      throw DeviceError(fmt::format("{} is NVRTC {}.{}, and Kiln needs 13: name libnvrtc.so.13 in KILN_NVRTC",
                                    path.string(), major, minor));
    }
    // NVRTC opens its built-ins by soname alone, which fails for a wheel unless they are loaded already.
    dlopen((path.parent_path() / fmt::format("libnvrtc-builtins.so.{}.{}", major, minor)).c_str(), RTLD_LAZY);
  }

  void check(nvrtcResult result) const {
    if (result == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE) {
      throw DeviceError(fmt::format("NVRTC cannot load libnvrtc-builtins.so.{}.{}: put it beside {}", major,
                                    minor, path.string()));
    }
    if (result != NVRTC_SUCCESS) throw DeviceError(fmt::format("NVRTC failed: {}", error_string(result)));
  }

  std::string fetch(nvrtcProgram program, decltype(log_size) get_size, decltype(log) get) const {
    std::size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    if (size > 0) check(get(program, bytes.data()));
    return bytes;
  }
};

const Api& api() {
  static const Api instance;
  return instance;
}

std::string as_text(std::string bytes) {
  bytes.resize(std::min(bytes.size(), bytes.find('\0')));
  return bytes;
}

/// The 12 of "12 bytes spill stores", or 0 if `line` lacks `unit`.
int number_before(std::string_view line, std::string_view unit) {
  const std::size_t end = line.find(unit);
  if (end == std::string_view::npos) return 0;
  int value = 0;
  std::from_chars(line.data() + (line.substr(0, end).find_last_not_of("0123456789") + 1), line.data() + end,
                  value);
  return value;
}

}  // namespace

Report Report::parse(std::string_view log, std::string_view entry) {
  Report report;
  bool counts = entry.empty();
  while (!log.empty()) {
    const std::string_view line = log.substr(0, log.find('\n'));
    log.remove_prefix(std::min(log.size(), line.size() + 1));
    const bool names_entry = entry.empty() || line.find(fmt::format("'{}'", entry)) != std::string_view::npos;
    if (line.find("(C75") != std::string_view::npos) {
      if (counts || names_entry) report.advisories.emplace_back(line.substr(line.find("(C75")));
      continue;
    }
    if (line.find("Compiling entry function") != std::string_view::npos) counts = names_entry;
    if (!counts) continue;
    report.registers = std::max(report.registers, number_before(line, " registers"));
    report.stack_bytes = std::max(report.stack_bytes, number_before(line, " bytes stack frame"));
    report.spill_bytes = std::max(report.spill_bytes, number_before(line, " bytes spill stores") +
                                                          number_before(line, " bytes spill loads"));
  }
  return report;
}

std::string Report::str() const {
  std::string text = fmt::format("{} registers", registers);
  if (spill_bytes > 0) text += fmt::format(", {} bytes of spills", spill_bytes);
  if (stack_bytes > 0) text += fmt::format(", a stack frame of {} bytes", stack_bytes);
  for (const std::string& advisory : advisories) text += ", " + advisory;
  return text;
}

Output compile(const Input& input) {
  const Api& nvrtc = api();
  if (input.source.find('\0') != std::string::npos)
    throw UserError(fmt::format("{} is not CUDA source: it holds a zero byte", input.file));
  nvrtcProgram program = nullptr;
  nvrtc.check(nvrtc.create(&program, input.source.c_str(), input.file.c_str(), 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(nvrtc.destroy)> owner(&program, nvrtc.destroy);

  const std::string architecture = "--gpu-architecture=" + input.architecture;
  std::vector<const char*> options(fixed_options.begin(), fixed_options.end());
  options.push_back(architecture.c_str());
  for (const std::string& option : input.options) options.push_back(option.c_str());
  const nvrtcResult result = nvrtc.compile(program, static_cast<int>(options.size()), options.data());

  Output output;
  output.log = as_text(nvrtc.fetch(program, nvrtc.log_size, nvrtc.log));
  if (result == NVRTC_ERROR_COMPILATION || result == NVRTC_ERROR_INVALID_OPTION) {
    throw UserError(fmt::format("{} does not compile for {}:\n{}", input.file, input.architecture,
                                output.log.substr(0, output.log.find_last_not_of('\n') + 1)));
  }
  nvrtc.check(result);
  output.binary = {.entry = input.entry,
                   .cubin = nvrtc.fetch(program, nvrtc.cubin_size, nvrtc.cubin),
                   .ptx = as_text(nvrtc.fetch(program, nvrtc.ptx_size, nvrtc.ptx)),
                   .source = input.source};
  output.report = Report::parse(output.log);
  return output;
}

std::string describe() {
  return fmt::format("{}.{}, from {}", api().major, api().minor, api().path.string());
}

// NVRTC reports no patch level, and loading it takes 10 ms that a warm start can do without. So its file is
// described instead.
const std::string& identity() {
  static const std::string text = [] {
    std::filesystem::path path = library_name();
    std::error_code missing;
    if (!path.has_parent_path() || !std::filesystem::exists(path, missing)) path = api().path;
    return fmt::format("{} of {} bytes, written at {}, with {}",
                       std::filesystem::canonical(path, missing).string(),
                       std::filesystem::file_size(path, missing),
                       std::filesystem::last_write_time(path, missing).time_since_epoch().count(),
                       fmt::join(fixed_options, " "));
  }();
  return text;
}

}  // namespace kiln::nvrtc
