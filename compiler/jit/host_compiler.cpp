#include "compiler/jit/host_compiler.h"

#include <fmt/core.h>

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
    if (std::string path = find_program(chosen); !path.empty()) return path;
    throw UserError(fmt::format("KILN_CXX is {}, which is no program", in_quotes(chosen)));
  }
  for (const char* name : {"c++", "g++", "clang++"})
    if (std::string path = find_program(name); !path.empty()) return path;
  throw UserError("a .cpp kernel needs a C++20 compiler: install g++ or clang, or name one in KILN_CXX");
}

HostCompilation::HostCompilation(std::string source)
    : source_(std::move(source)), command_{host_compiler(), "-std=c++20", "-fPIC"} {
  const std::string flags = environment("KILN_CXXFLAGS");
  for (const std::string_view flag : words(flags)) command_.emplace_back(flag);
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
  std::vector<std::string> line = command_;
  line.insert(line.end(), arguments.begin(), arguments.end());
  line.insert(line.end(), {"-o", product});
  std::error_code unknown;
  fs::remove(product, unknown);
  if (run_program(line, log) && fs::exists(product, unknown)) return read_file(product, longest_product);
  const std::string messages = read_file(log, longest_product);
  throw UserError(
      fmt::format("{} does not compile:\n{}", source_, trimmed(messages).substr(0, longest_message)));
}

}  // namespace kiln::detail
