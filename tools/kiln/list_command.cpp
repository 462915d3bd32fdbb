#include <fmt/format.h>

#include "kiln/stock.h"
#include "tools/kiln/command.h"

namespace kiln::cli {

void define_list(Command& command) {
  command.action([] {
    for (const auto& [name, family] : stock_families()) {
      fmt::print("{}\n  {}\n ", stock(name).declaration().str(), family.summary);
      for (const auto& [size, usual] : family.sizes) fmt::print(" {}={}", size, usual);
      fmt::print("\n ");
      for (const Family::Option& option : family.options)
        fmt::print(" {}={}", option.name, fmt::join(option.choices, "|"));
      fmt::print("\n");
    }
    return Status::success;
  });
}

}  // namespace kiln::cli
