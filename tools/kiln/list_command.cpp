#include <fmt/format.h>

#include "compiler/jit/registry.h"
#include "kiln/source_file.h"
#include "tools/kiln/command.h"

namespace kiln::cli {
namespace {

void print(const Family& family) {
  const Declaration declaration = detail::member_of(family, "").declaration();
  fmt::print("{}{}\n  {}\n", family.name == declaration.name ? "" : family.name + ": ", declaration.str(),
             family.summary);
  std::vector<std::string> sizes;
  std::vector<std::string> options;
  for (const auto& [size, usual] : family.sizes) sizes.push_back(fmt::format("{}={}", size, usual));
  for (const Family::Option& option : family.options)
    options.push_back(fmt::format("{}={}", option.name, fmt::join(option.choices, "|")));
  for (const auto* line : {&sizes, &options})
    if (!line->empty()) fmt::print("  {}\n", fmt::join(*line, " "));
}

}  // namespace

void define_list(Command& command) {
  const auto kernel = std::make_shared<std::string>();
  command.option("KERNEL", *kernel, "One stock kernel, or a .cpp file");
  command.action([kernel] {
    if (kernel->empty()) {
      for (const auto& [name, family] : stock_families()) print(family);
    } else if (source_path_of(*kernel) == *kernel) {
      for (const Family& family : load_source_file(*kernel).families) print(family);
    } else {
      print(find_family(*kernel));
    }
    return Status::success;
  });
}

}  // namespace kiln::cli
