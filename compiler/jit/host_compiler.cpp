#include "compiler/jit/host_compiler.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "kiln/error.h"
#include "runtime/files.h"
#include "runtime/notice.h"
#include "runtime/shared_library.h"
#include "runtime/text.h"

namespace kiln::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t longest_product = std::size_t{256} << 20;
constexpr std::size_t longest_message = 8000;

std::string on_path(const std::string& program) {
  const auto runs = [](const fs::path& path) {
    std::error_code unknown;
    return fs::is_regular_file(path, unknown) && access(path.c_str(), X_OK) == 0;
  };
  if (program.find('/') != std::string::npos) return runs(program) ? program : "";
  const std::string folders = environment("PATH");
  for (const std::string_view folder : split(folders, ":"))
    if (!folder.empty() && runs(fs::path(folder) / program)) return fs::path(folder) / program;
  return "";
}

/// A build tree, an installed package and a wheel all have include/ beside lib/.
fs::path header_folder() {
  fs::path folder = own_path().parent_path().parent_path() / "include";
  std::error_code unknown;
  if (!fs::exists(folder / "kiln/kiln.h", unknown))
    throw UserError(fmt::format("a .cpp kernel needs Kiln's headers, which are not in {}", folder.string()));
  return folder;
}

}  // namespace

// CXX is not read, since it names the cross compiler in a cross build.
std::string host_compiler() {
  if (const std::string chosen = environment("KILN_CXX"); !chosen.empty()) {
    if (std::string path = on_path(chosen); !path.empty()) return path;
    throw UserError(fmt::format("KILN_CXX is {}, which is no program", in_quotes(chosen)));
  }
  for (const char* name : {"c++", "g++", "clang++"})
    if (std::string path = on_path(name); !path.empty()) return path;
  throw UserError("a .cpp kernel needs a C++20 compiler: install g++ or clang, or name one in KILN_CXX");
}

HostCompilation::HostCompilation(std::string source)
    : source_(std::move(source)), command_{host_compiler(), "-std=c++20", "-fPIC"} {
  const std::string flags = environment("KILN_CXXFLAGS");
  for (const std::string_view flag : words(flags)) command_.emplace_back(flag);
  const std::string base = environment("TMPDIR");
  std::string folder = fs::path(base.empty() ? "/tmp" : base) / "kiln-XXXXXX";
  if (!mkdtemp(folder.data()))
    throw UserError(fmt::format("cannot make {}: {}", folder, std::generic_category().message(errno)));
  folder_ = folder;
}

HostCompilation::~HostCompilation() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

std::string HostCompilation::preprocess() const {
  const fs::path headers = header_folder();
  return run({"-E", "-I", headers, "-include", headers / "kiln/kiln.h", "-x", "c++", fs::absolute(source_)});
}

std::string HostCompilation::link(const std::string& preprocessed, std::string_view linker_script) const {
  write_file(folder_ / "kernels.ii", preprocessed);
  write_file(folder_ / "kernels.ld", linker_script);
  return run({"-shared", "-s", folder_ / "kernels.ii", "-T", folder_ / "kernels.ld", "-Wl,--no-undefined",
              own_path()});
}

std::string HostCompilation::run(const std::vector<std::string>& arguments) const {
  const fs::path product = folder_ / "product";
  const fs::path log = folder_ / "log";
  std::vector<const char*> line;
  for (const auto* part : {&command_, &arguments})
    for (const std::string& argument : *part) line.push_back(argument.c_str());
  line.insert(line.end(), {"-o", product.c_str(), nullptr});

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  std::error_code unknown;
  fs::remove(product, unknown);
  pid_t child = 0;
  const int error = posix_spawn(&child, line[0], &actions, nullptr, const_cast<char**>(line.data()), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    throw UserError(fmt::format("cannot run {}: {}", line[0], std::generic_category().message(error)));
  // A host that ignores SIGCHLD gets no status. The product's absence then shows a failure.
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  if (status == 0 && fs::exists(product, unknown)) return read_file(product, longest_product);
  const std::string messages = read_file(log, longest_product);
  throw UserError(
      fmt::format("{} does not compile:\n{}", source_, trimmed(messages).substr(0, longest_message)));
}

}  // namespace kiln::detail
