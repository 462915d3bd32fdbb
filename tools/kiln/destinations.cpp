#include "tools/kiln/destinations.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "kiln/source_file.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

/// Where the path leads, also through a folder that the command has yet to make.
fs::path resolved(const fs::path& path) {
  std::error_code unknown;
  const fs::path real = fs::weakly_canonical(fs::absolute(path, unknown), unknown);
  return unknown ? path : real;
}

}  // namespace

void check_folders(const Paths& outputs) {
  std::set<fs::path> taken;
  for (const fs::path& output : outputs) {
    std::error_code unknown;
    if (!fs::is_directory(fs::absolute(output).parent_path(), unknown))
      throw UserError(fmt::format("cannot write {}: its folder does not exist", output.string()));
    if (!taken.insert(resolved(output)).second)
      throw UserError(fmt::format("two outputs cannot both go to {}", output.string()));
  }
}

void check_apart(const Paths& outputs, const Paths& sources) {
  for (const fs::path& output : outputs) {
    const fs::path target = resolved(output);
    for (const fs::path& source : sources) {
      if (std::error_code unknown; fs::equivalent(target, source, unknown)) {
        throw UserError(
            fmt::format("writing {} would replace {}, which this command reads; name another file",
                        output.string(), source.string()));
      }
    }
  }
}

void check_apart_from_kernel(const Paths& outputs, const std::string& kernel) {
  const std::string path = source_path_of(kernel);
  const auto exists = [](const fs::path& output) {
    std::error_code unknown;
    return fs::is_regular_file(resolved(output), unknown);
  };
  // Listing the headers takes a run of the preprocessor.
  if (path.empty() || std::ranges::none_of(outputs, exists)) return;
  check_apart(outputs, {path});
  const std::vector<std::string>& included = load_source_file(path).inputs;
  check_apart(outputs, {included.begin(), included.end()});
}

void make_folder(const std::string& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw UserError(fmt::format("cannot make the folder {}: {}", folder, error.message()));
}

}  // namespace kiln::cli
