// The files that a command will write, checked before it writes any.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace kiln::cli {

using Paths = std::vector<std::filesystem::path>;

/// Throws `UserError` if a file's folder does not exist, or two of them are one file.
void check_folders(const Paths& outputs);

/// Throws `UserError` if an output is one of `sources`, by any path or link.
void check_apart(const Paths& outputs, const Paths& sources);

/// The same for the file of "FILE.cpp" or "FILE.cpp:NAME" and what that includes. A stock kernel has none.
void check_apart_from_kernel(const Paths& outputs, const std::string& kernel);

/// With its parents.
void make_folder(const std::string& folder);

}  // namespace kiln::cli
