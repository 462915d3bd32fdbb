#include "kiln/source_file.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "compiler/jit/cache.h"
#include "compiler/jit/host_compiler.h"
#include "compiler/jit/registry.h"
#include "compiler/jit/source_scan.h"
#include "runtime/files.h"
#include "runtime/text.h"

namespace kiln {
namespace {

using detail::ScannedSource;
using Entry = void(std::vector<Kernel>&);

constexpr std::size_t longest_source = std::size_t{16} << 20;
constexpr std::int64_t usual_size = 256;

// The file's variables are initialized by its entry and not by the loader, so that a faulty declaration is an
// exception like any other. Nothing else is exported, so its names meet neither the host's nor another
// file's.
constexpr std::string_view linker_script = R"(
VERSION { { global: kiln_file_entry; local: *; }; }
SECTIONS {
  .kiln_initializers : ALIGN(8) {
    HIDDEN(kiln_initializers_begin = .);
    KEEP(*(.init_array))
    HIDDEN(kiln_initializers_end = .);
  }
} INSERT BEFORE .init_array;
)";

std::string entry_for(const std::vector<ScannedSource::Entry>& kernels) {
  std::string text = R"(
# 1 "<kiln>"
extern "C" {
extern void (*kiln_initializers_begin[])() __attribute__((visibility("hidden")));
extern void (*kiln_initializers_end[])() __attribute__((visibility("hidden")));
}
extern "C" __attribute__((visibility("default"))) void kiln_file_entry(::std::vector<::kiln::Kernel>& kiln_out) {
  for (auto** next = kiln_initializers_begin; next < kiln_initializers_end; ++next) (*next)();
)";
  for (const ScannedSource::Entry& kernel : kernels)
    text += "  kiln_out.push_back(" + kernel.expression + ");\n";
  return text + "}\n";
}

/// The library is loaded from memory, so it needs no folder that is writable or that allows execution. Its
/// descriptor stays open, because the loader knows a library by its path.
Entry* load_entry(const std::string& path, const std::string& library) {
  const int descriptor = memfd_create("kiln kernels", MFD_CLOEXEC);
  const std::string image = fmt::format("/proc/self/fd/{}", descriptor);
  if (descriptor < 0 || write(descriptor, library.data(), library.size()) != std::ssize(library))
    throw UserError(fmt::format("cannot load {}: {}", path, std::generic_category().message(errno)));
  void* handle = dlopen(image.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = handle ? dlsym(handle, "kiln_file_entry") : nullptr;
  if (!entry) throw UserError(fmt::format("cannot load {}: {}", path, dlerror()));
  return reinterpret_cast<Entry*>(entry);
}

/// The outputs' sizes come first, so that "512x256x64" is m, n and k for any GEMM.
Family family_of(const std::string& name, const std::string& path, const Kernel& kernel) {
  Family family{
      .name = name, .summary = "from " + path, .make = [kernel](const Settings&) { return kernel; }};
  for (const bool is_input : {false, true}) {
    for (const Declaration::Parameter& parameter : kernel.declaration().parameters) {
      if (!parameter.sizes || (parameter.access == Access::in) != is_input) continue;
      for (const std::string& size : *parameter.sizes) {
        const std::pair usual(Declaration::quotient(size).first, usual_size);
        if (!parse_integer(usual.first) && std::ranges::count(family.sizes, usual) == 0)
          family.sizes.push_back(usual);
      }
    }
  }
  return family;
}

bool has_source_extension(std::string_view path) {
  const std::string text = lower_case(path);
  return text.ends_with(".cpp") || text.ends_with(".cc") || text.ends_with(".cxx");
}

}  // namespace

const SourceFile& load_source_file(const std::string& path) {
  std::error_code unknown;
  if (std::filesystem::is_other(path, unknown))
    throw UserError(fmt::format("cannot read {}: it is not a plain file", path));
  static_cast<void>(read_file(path, longest_source));
  const detail::HostCompilation compilation(path);
  std::string text = compilation.preprocess();
  const ScannedSource scanned = detail::scan_source(text);
  const auto& entries = scanned.variables.empty() ? scanned.functions : scanned.variables;
  text += entry_for(entries);
  const std::string key =
      cache::key_of_text(fmt::format("{}\n{}", fmt::join(compilation.command(), " "), text));

  // A file's initializers may load another file. Neither is ever unloaded.
  static std::recursive_mutex mutex;
  static auto* const loaded = new std::map<std::string, SourceFile>;
  const std::scoped_lock lock(mutex);
  if (const auto found = loaded->find(key); found != loaded->end()) return found->second;
  Entry* entry =
      load_entry(path, cache::remember(key, [&] { return compilation.link(text, linker_script); }));
  std::vector<Kernel> kernels;
  SourceFile file{detail::families_registered_by([&] { entry(kernels); }), scanned.inputs};
  if (file.families.empty() || !scanned.variables.empty()) {
    for (std::size_t i = 0; i < kernels.size(); ++i)
      file.families.push_back(family_of(entries[i].name, path, kernels[i]));
  }
  if (file.families.empty()) {
    throw UserError(fmt::format(
        "{} has no kernel: give it a function such as void scale(In x, Out y), or at namespace scope a "
        "variable such as const Kernel kernel = jit(...)",
        path));
  }
  return (*loaded)[key] = std::move(file);
}

std::string source_path_of(std::string_view kernel) {
  if (!has_source_extension(kernel)) kernel = kernel.substr(0, kernel.rfind(':'));
  return std::string(has_source_extension(kernel) ? kernel : "");
}

const Family& find_family(std::string_view kernel) {
  const std::string path = source_path_of(kernel);
  if (path.empty()) return stock_family(kernel);
  const std::string_view name = kernel.substr(std::min(kernel.size(), path.size() + 1));
  const std::vector<Family>& families = load_source_file(path).families;
  std::vector<std::string> names;
  for (const Family& family : families) {
    if (name.empty() ? families.size() == 1 : family.name == name) return family;
    names.push_back(family.name);
  }
  if (name.empty())
    throw UserError(fmt::format("{0} has the kernels {1}; name one, as in {0}:{2}", path,
                                fmt::join(names, ", "), names[0]));
  throw UserError(
      fmt::format("{} has no kernel {}; it has {}", path, in_quotes(name), fmt::join(names, ", ")));
}

Kernel find_kernel(std::string_view kernel, std::string_view options) {
  return detail::member_of(find_family(kernel), options);
}

}  // namespace kiln
