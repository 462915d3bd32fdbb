// What a subcommand of `kiln` is made of. Only main.cpp includes CLI11, which is slow to compile.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace kiln::cli {

/// `main` turns a `HazardError` into `failed`, and any other exception into its message and `refused`.
enum class Status : std::uint8_t { success = 0, failed = 1, refused = 2 };

/// Declares one subcommand. A name without dashes is positional. Each variable holds its default, and must
/// live as long as the action does: keep the variables in a `shared_ptr` that the action captures.
class Command {
 public:
  Command(CLI::App& app, Status& status) : app_(app), status_(status) {}

  void required(const std::string& name, std::string& value, const std::string& help);
  void option(const std::string& name, std::string& value, const std::string& help);
  void option(const std::string& name, std::uint64_t& value, const std::string& help);
  /// A dashed option takes one value each time it is given; a positional one takes all that are left.
  void option(const std::string& name, std::vector<std::string>& values, const std::string& help);
  void flag(const std::string& name, bool& value, const std::string& help);
  void action(std::function<Status()> run);

 private:
  CLI::App& app_;
  Status& status_;
};

void define_list(Command& command);
void define_run(Command& command);
void define_emit(Command& command);
void define_tune(Command& command);
void define_build(Command& command);
void define_cache(Command& command);
void define_doctor(Command& command);
void define_check(Command& command);
void define_bench(Command& command);
void define_graph(Command& command);
void define_sim(Command& command);

}  // namespace kiln::cli
