#include <fmt/core.h>

#include <algorithm>

#include "compiler/jit/records.h"
#include "kiln/source_file.h"
#include "runtime/files.h"
#include "runtime/text.h"
#include "tools/kiln/build_options.h"
#include "tools/kiln/launcher_source.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

std::vector<detail::Record> records_of(const BuildOptions& options) {
  if (options.records == "none") return {};
  std::error_code unknown;
  if (!options.records.empty() && !fs::exists(options.records, unknown))
    throw UserError(fmt::format("there are no tuning records at {}", options.records));
  return detail::read_records(options.records.empty() ? detail::default_records_path() : options.records);
}

void add_code(BuiltKernel& built, std::string stem, Compiled compiled) {
  BuiltProgram program(compiled, built.declaration, built.example);
  built.codes.push_back({std::move(stem), std::move(compiled), std::move(program)});
}

/// Of the files of one of its binaries.
std::string stem_of(const BuiltKernel::Code& code, std::size_t binary) {
  return binary == 0 ? code.stem : fmt::format("{}.repack{}", code.stem, binary);
}

/// A record names its device and not its target, so it is built for each target that can run its schedule.
void add_record(BuiltKernel& built, const Kernel& kernel, const detail::Record& record) {
  const auto skip = [&](std::string_view reason) {
    fmt::print(stderr, "kiln: left out the record for {} on {}: {}\n", record.key.shape, record.key.device,
               reason);
  };
  if (record.schedule == detail::cublas_name) return skip("a built kernel cannot call cuBLAS");
  const Schedule schedule = Schedule::parse(record.schedule);
  std::ptrdiff_t ranks = 0;
  for (const Argument& argument : built.example) ranks += argument.tensor.rank;
  const auto is_size = [](std::string_view word) { return parse_integer(word).has_value(); };
  if (std::ranges::count_if(words(record.key.shape, "[],"), is_size) != ranks)
    return skip("its shape is damaged");

  const std::size_t before = built.records.size();
  std::string refusal;
  for (std::size_t i = 0; i < built.targets; ++i) {
    try {
      Compiled compiled = kernel.with(schedule).compile(built.codes[i].compiled.target, built.example);
      const auto same = std::ranges::find_if(built.codes, [&](const BuiltKernel::Code& code) {
        return code.compiled.target == compiled.target && code.compiled.schedule == compiled.schedule;
      });
      const auto code = static_cast<std::size_t>(same - built.codes.begin());
      if (code == built.codes.size())
        add_code(built, fmt::format("{}.{}", built.codes[i].stem, code), std::move(compiled));
      built.records.push_back({record.key.device, record.key.shape, code});
    } catch (const UserError& error) {
      refusal = error.what();
    }
  }
  if (built.records.size() == before) skip(refusal);
}

/// Any part of a GPU runs clusters of two. Where the model chose a larger one, the launcher gets a second
/// choice.
void add_fallbacks(BuiltKernel& built, const Kernel& kernel, const Schedule& given) {
  const auto pins_cluster = [](const Schedule& keys) { return !keys.cluster.empty() || keys.spread; };
  if (pins_cluster(given) || std::ranges::any_of(given.phases, pins_cluster)) return;
  for (std::size_t i = 0; i < built.targets; ++i) {
    if (built.codes[i].compiled.launch.cluster <= 2) continue;
    try {
      add_code(built, fmt::format("{}.{}", built.codes[i].stem, built.codes.size()),
               kernel.with("cluster=1x1 spread=1").compile(built.codes[i].compiled.target, built.example));
    } catch (const UserError& error) {
      fmt::print(stderr, "kiln: {} needs clusters of {}: {}\n", built.codes[i].stem,
                 built.codes[i].compiled.launch.cluster, error.what());
    }
  }
}

BuiltKernel compile(const BuildOptions& options) {
  const Problem problem = options.problem();
  BuiltKernel built{.name = options.symbol.empty() ? problem.kernel().declaration().name : options.symbol,
                    .declaration = problem.kernel().declaration(),
                    .example = problem.layout()};
  if (!is_identifier(built.name))
    throw UserError(
        fmt::format("{} is no name for C functions; give one with --name", in_quotes(built.name)));
  const Schedule given = options.schedule();
  const std::vector<detail::Record> records = records_of(options);
  const Kernel kernel = options.kernel(problem).with_records("");
  for (const Target target : options.target_list())
    add_code(built, fmt::format("{}.{}", built.name, name_of(target)), kernel.compile(target, built.example));
  built.targets = built.codes.size();
  const std::string fingerprint = built.codes.front().compiled.fingerprint;
  for (const detail::Record& record : records) {
    if (lower_case(record.key.kernel) == lower_case(built.declaration.name) &&
        lower_case(record.key.fingerprint) == fingerprint && record.key.given == given.str())
      add_record(built, kernel, record);
  }
  if (!options.records.empty() && !records.empty() && built.records.empty())
    fmt::print(stderr, "kiln: no record in {} is used for this kernel, layout and schedule\n",
               options.records);
  add_fallbacks(built, kernel, given);
  return built;
}

Status build(const BuildOptions& options) {
  if (lower_case(options.name).ends_with(".onnx")) return build_engines(options);
  if (options.in_place) throw UserError("--in-place is for an ONNX model");
  const BuiltKernel built = compile(options);
  const std::string source = launcher_source(built);
  const fs::path folder = options.folder;
  Paths outputs{folder / (built.name + ".h"), folder / (built.name + ".c")};
  for (const BuiltKernel::Code& code : built.codes)
    for (std::size_t i = 0; i < code.program.binaries.size(); ++i)
      for (const char* extension : {".cubin", ".cu", ".ptx"})
        outputs.push_back(folder / (stem_of(code, i) + extension));
  if (!options.depfile.empty()) outputs.emplace_back(options.depfile);
  options.protect_from(outputs);
  make_folder(options.folder);
  std::error_code error;
  // A user's own linear.h may lie beside linear.cpp.
  for (const char* extension : {".h", ".c"}) {
    const fs::path path = folder / (built.name + extension);
    if (fs::exists(path, error) && read_file(path).find(", built by Kiln ") == std::string::npos)
      throw UserError(fmt::format("{} is there already, and Kiln did not write it", path.string()));
  }
  for (const BuiltKernel::Code& code : built.codes) {
    const auto& [stem, compiled, program] = code;
    for (std::size_t i = 0; i < program.binaries.size(); ++i) {
      write_file(folder / (stem_of(code, i) + ".cubin"), program.binaries[i].cubin);
      write_file(folder / (stem_of(code, i) + ".cu"), program.binaries[i].source);
      write_file(folder / (stem_of(code, i) + ".ptx"), program.binaries[i].ptx);
    }
    fmt::print(stderr, "kiln: built {} with {}{}\n", stem, compiled.schedule.str(),
               compiled.faults.empty() ? "" : "; ptxas reports " + compiled.faults);
  }
  write_file(folder / (built.name + ".h"), launcher_header(built));
  write_file(folder / (built.name + ".c"), source);
  Paths sources;
  if (const std::string path = source_path_of(options.name); !path.empty())
    for (const std::string& input : load_source_file(path).inputs) sources.emplace_back(input);
  options.write_depfile(folder / (built.name + ".c"), sources);
  return Status::success;
}

}  // namespace

void define_build(Command& command) {
  const auto options = std::make_shared<BuildOptions>();
  options->declare_kernel(command);
  command.option("--target", options->targets,
                 "Such as sm_90a,sm_110a, or all; by default the GPU's, or sm_90a");
  command.required(
      "-o,--output", options->folder,
      "The folder for the cubins, the CUDA and the C launcher, or for the engines of an .onnx file");
  command.flag("--in-place", options->in_place, "A model's caches grow in place");
  command.option("--name", options->symbol, "Of the files and the C functions; by default the kernel's");
  command.option("--depfile", options->depfile, "A file for the kernel's source files, as a rule of make");
  command.action([options] { return build(*options); });
}

}  // namespace kiln::cli
