// Runs other programs, such as compilers.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace kiln {

/// The path of an executable, searched in PATH unless it has a slash. Empty if there is none.
std::string find_program(const std::string& program);

/// Runs `command` without a shell, and sends all that it prints to `log`. False if it is known to have
/// failed: a host that ignores SIGCHLD gets no status. Throws `UserError` if it cannot start.
bool run_program(const std::vector<std::string>& command, const std::filesystem::path& log);

/// A new folder under TMPDIR, which is removed with its contents.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  std::filesystem::path operator/(const char* name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace kiln
