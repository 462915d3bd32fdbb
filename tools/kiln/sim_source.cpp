#include "tools/kiln/sim_source.h"

#include <fmt/core.h>

#include <algorithm>

#include "compiler/jit/nvrtc.h"
#include "kiln/error.h"
#include "runtime/files.h"
#include "runtime/notice.h"
#include "runtime/process.h"
#include "runtime/text.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_source_bytes = std::size_t{1} << 28;
constexpr std::size_t longest_message = 8000;
/// A variable that holds the kernel's address. It instantiates a template, and shows its symbol in the PTX.
constexpr std::string_view entry_variable = "kiln_sim_entry";

std::string find_nvcc() {
  if (const std::string chosen = environment("KILN_NVCC"); !chosen.empty()) return find_program(chosen);
  std::string path = find_program("nvcc");
  for (const std::string& toolkit : {environment("CUDA_HOME"), std::string("/usr/local/cuda")}) {
    if (path.empty() && !toolkit.empty()) path = find_program(toolkit + "/bin/nvcc");
  }
  return path;
}

std::vector<std::string> preprocessor_options(const SimSource& source) {
  std::vector<std::string> options;
  for (const std::string& folder : source.include_folders) {
    std::error_code missing;
    if (!fs::is_directory(folder, missing))
      throw UserError(fmt::format("-I {} is no folder", in_quotes(folder)));
    options.push_back("-I" + fs::absolute(folder).string());
  }
  options.push_back("-I" + fs::absolute(source.file).parent_path().string());
  for (const std::string& macro : source.macros) {
    if (!is_identifier(macro.substr(0, macro.find_first_of("=("))) || macro.find('\n') != std::string::npos)
      throw UserError(fmt::format("-D takes NAME or NAME=VALUE, not {}", in_quotes(macro)));
    options.push_back("-D" + macro);
  }
  return options;
}

// nvcc hands its arguments to a shell. So the user's paths and macros travel in files: an `#include`, and a
// response file for the preprocessor.
std::string compile_with_nvcc(const std::string& nvcc, const SimSource& source, std::string_view ending) {
  const std::string path = fs::absolute(source.file);
  if (path.find_first_of("\"\n\r") != std::string::npos)
    throw UserError(
        fmt::format("nvcc cannot read {}, whose path has a quote or a line break", in_quotes(path)));
  std::string options;
  for (const std::string& option : preprocessor_options(source)) {
    for (const char letter : option) options += {'\\', letter};
    options += '\n';
  }
  const TemporaryFolder folder;
  write_file(folder / "options", options);
  write_file(folder / "entry.cu", fmt::format("#include \"{}\"\n{}", path, ending));
  std::string log;
  // Each dialect refuses some files of the other. The one with less to say gives the message.
  for (const char* dialect : {"--std=c++17", "--std=c++20"}) {
    if (run_program({nvcc, "--ptx", "--gpu-architecture=" + source.architecture, dialect,
                     "--generate-line-info", "--expt-relaxed-constexpr", "--extended-lambda",
                     "--disable-warnings", "--compiler-options=@" + (folder / "options").string(),
                     folder / "entry.cu", "-o", folder / "ptx"},
                    folder / "log")) {
      return read_file(folder / "ptx", max_source_bytes);
    }
    std::string latest = read_file(folder / "log");
    if (log.empty() || latest.size() < log.size()) log = std::move(latest);
  }
  std::string messages;
  for (const std::string_view line : split(trimmed(log), "\n")) {
    if (line.find((folder / "entry.cu").string()) == std::string_view::npos)
      messages.append("\n").append(line);
  }
  const bool lacks_header = messages.find("No such file") != std::string::npos;
  throw UserError(fmt::format("{} does not compile for {}:{}{}", source.file, source.architecture,
                              messages.substr(0, longest_message),
                              lacks_header ? "\nName the header's folder with -I." : ""));
}

/// The PTX of the file's `text` followed by `ending`.
std::string compile(const SimSource& source, const std::string& text, const std::string& ending = {}) {
  const nvrtc::Input input{.source = text + ending,
                           .architecture = source.architecture,
                           .file = fs::path(source.file).filename().string(),
                           .options = preprocessor_options(source)};
  try {
    return nvrtc::compile(input).binary.ptx;
  } catch (const UserError& error) {
    // nvcc stops at the PTX, so it would pass over what ptxas refuses.
    const std::string_view reason = error.what();
    if (reason.find("\nptxas") != std::string_view::npos || text.find('\0') != std::string::npos) throw;
    if (const std::string nvcc = find_nvcc(); !nvcc.empty()) return compile_with_nvcc(nvcc, source, ending);
    throw UserError(
        fmt::format("{}\nThat is from NVRTC. A file with host code, or with the toolkit's or the system's "
                    "headers, needs nvcc, "
                    "which was not found: put it on PATH, or give its path in KILN_NVCC.",
                    reason.substr(0, longest_message)));
  }
}

bool names_instance(std::string_view entry) {
  const auto is_plain = [](char c) {
    return is_identifier(std::string{'_', c}) ||
           std::string_view(" <>,:*&+-.").find(c) != std::string_view::npos;
  };
  return entry.ends_with('>') && std::ranges::all_of(entry, is_plain);
}

/// The compiler resolves the template's arguments, which may be the file's own types, constants and macros.
sim::Program load_instance(const SimSource& source, const std::string& text, std::uint64_t seed) {
  Binary binary{.entry = source.entry, .source = text};
  try {
    binary.ptx = compile(
        source, text,
        fmt::format("\n\n#line 1 \"--entry\"\n__device__ auto {} = &{};\n", entry_variable, source.entry));
  } catch (const UserError& error) {
    // A launch in the file may deduce the arguments that the name leaves out.
    binary.ptx = compile(source, text);
    try {
      return sim::load_program(binary, seed);
    } catch (const UserError& absent) {
      throw UserError(fmt::format("{}\nWith that instance, {}", absent.what(), error.what()));
    }
  }
  const std::string assignment = fmt::format(" {} = ", entry_variable);
  if (const std::size_t at = binary.ptx.find(assignment); at != std::string::npos) {
    const std::size_t begin = at + assignment.size();
    binary.entry = binary.ptx.substr(begin, binary.ptx.find(';', begin) - begin);
  }
  return sim::load_program(binary, seed);
}

/// Lets reports quote each line from the file that has it.
void attach_headers(sim::Program& program, const fs::path& main) {
  for (auto& [index, file] : program.files) {
    std::error_code missing;
    // NVRTC knows the main file by its name alone, and takes it to be in the working folder.
    if (fs::equivalent(file.name, main, missing) || fs::absolute(file.name) == fs::absolute(main.filename()))
      continue;
    file.is_header = true;
    if (fs::is_regular_file(file.name, missing)) file.text = read_file(file.name, max_source_bytes);
  }
}

}  // namespace

sim::Program load_source(const SimSource& source, std::uint64_t seed) {
  const std::string extension = lower_case(fs::path(source.file).extension().string());
  if (extension != ".ptx" && extension != ".cu" && extension != ".cuh")
    throw UserError(fmt::format("{} is neither a .ptx nor a .cu or .cuh file", in_quotes(source.file)));
  const std::string text = read_file(source.file, max_source_bytes);
  if (extension == ".ptx") {
    if (!source.include_folders.empty() || !source.macros.empty())
      throw UserError("-I and -D apply to CUDA source, not to PTX");
    return sim::load_program({.entry = source.entry, .ptx = plain_text(text)}, seed);
  }
  if (!is_identifier(source.architecture))
    throw UserError(
        fmt::format("--target takes a name such as sm_90a, not {}", in_quotes(source.architecture)));
  sim::Program program =
      names_instance(source.entry)
          ? load_instance(source, text, seed)
          : sim::load_program({.entry = source.entry, .ptx = compile(source, text), .source = text}, seed);
  attach_headers(program, source.file);
  return program;
}

}  // namespace kiln::cli
