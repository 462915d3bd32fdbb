#include "runtime/process.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "kiln/error.h"
#include "runtime/notice.h"
#include "runtime/text.h"

namespace kiln {

namespace fs = std::filesystem;

std::string find_program(const std::string& program) {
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

bool run_program(const std::vector<std::string>& command, const fs::path& log) {
  std::vector<const char*> line;
  line.reserve(command.size() + 1);
  for (const std::string& argument : command) line.push_back(argument.c_str());
  line.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  pid_t child = 0;
  const int error = posix_spawn(&child, command.front().c_str(), &actions, nullptr,
                                const_cast<char**>(line.data()), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    throw UserError(
        fmt::format("cannot run {}: {}", command.front(), std::generic_category().message(error)));
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return status == 0;
}

TemporaryFolder::TemporaryFolder() {
  const std::string base = environment("TMPDIR");
  std::string folder = fs::path(base.empty() ? "/tmp" : base) / "kiln-XXXXXX";
  if (!mkdtemp(folder.data()))
    throw UserError(fmt::format("cannot make {}: {}", folder, std::generic_category().message(errno)));
  path_ = folder;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace kiln
