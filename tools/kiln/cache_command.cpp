#include <fmt/core.h>

#include "compiler/jit/cache.h"
#include "compiler/jit/records.h"
#include "runtime/files.h"
#include "runtime/text.h"
#include "tools/kiln/command.h"

namespace kiln::cli {

void define_cache(Command& command) {
  const auto verb = std::make_shared<std::string>("show");
  command.option("ACTION", *verb, "show, or clear to remove all compiled code; tuning records stay");
  command.action([verb] {
    const std::string action = lower_case(*verb);
    if (action != "show" && action != "clear")
      throw UserError(fmt::format("cache takes show or clear, not {}", in_quotes(*verb)));
    cache::Usage usage = cache::usage();
    if (!usage.fault.empty()) throw UserError(usage.fault + "; name another folder in KILN_CACHE_DIR");
    if (action == "clear") {
      cache::clear();
      fmt::print(stderr, "kiln: removed {} entries\n", usage.entries);
      usage = cache::usage();
    }
    fmt::print("folder   {}\nentries  {}\nbytes    {}\nlimit    {}\nrecords  {}\n",
               cache::directory().string(), usage.entries, usage.bytes, usage.limit,
               detail::default_records_path());
    return Status::success;
  });
}

}  // namespace kiln::cli
