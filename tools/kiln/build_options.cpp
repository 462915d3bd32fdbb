#include "tools/kiln/build_options.h"

#include "runtime/files.h"
#include "runtime/text.h"

namespace kiln::cli {
namespace {

std::string make_word(const std::filesystem::path& path) {
  std::string word;
  for (const char c : std::filesystem::absolute(path).string())
    word.append(c == '$' ? "$" : c == ' ' || c == '#' ? "\\" : "").push_back(c);
  return word;
}

}  // namespace

std::set<Target> BuildOptions::target_list() const {
  std::set<Target> all;
  for (const std::string& list : targets) {
    for (const std::string_view word : words(list, ",;")) {
      if (lower_case(word) == "all") {
        all.insert(all_targets().begin(), all_targets().end());
      } else {
        all.insert(parse_target(lower_case(word)));
      }
    }
  }
  if (all.empty()) all.insert(target_of(device(false)->info()));
  return all;
}

void BuildOptions::write_depfile(const std::filesystem::path& product, const Paths& sources) const {
  if (depfile.empty()) return;
  std::string rule = make_word(product) + ":";
  for (const std::filesystem::path& source : sources) rule += " " + make_word(source);
  write_file(depfile, rule + "\n");
}

}  // namespace kiln::cli
