// The start of an inference engine. Each line of input holds up to eight prompts, as token ids with ';'
// between prompts. Each line of output holds the next token of each, or -1 once it has ended. An empty line
// ends the answer.
#include <iostream>
#include <sstream>

#include "checkpoint.h"

namespace {

using kiln::UserError;

struct Options {
  Options(int count, char** words) {
    if (count < 2)
      throw UserError("usage: llama FOLDER [int4=1] [temperature=0] [seed=0] [steps=256] [context=4096]");
    folder = words[1];
    for (const char* word : std::span(words, count).subspan(2)) {
      std::istringstream item(word);
      std::string key;
      double value = -1;
      if (!std::getline(item, key, '=') || !values.contains(key) || !(item >> value) || !item.eof() ||
          value < 0 || value > 1e9)
        throw UserError(std::string(word) +
                        " is not int4, temperature, seed, steps or context with a number from 0 to 1e9");
      values[key] = value;
    }
  }

  [[nodiscard]] int whole(const std::string& key) const { return static_cast<int>(values.at(key)); }

  std::string folder;
  std::map<std::string, double> values{
      {"int4", 0}, {"temperature", 0}, {"seed", 0}, {"steps", 256}, {"context", 4096}};
};

std::vector<std::vector<int>> prompts_in(const std::string& line) {
  std::vector<std::vector<int>> prompts;
  std::istringstream all(line);
  for (std::string part; std::getline(all, part, ';');) {
    std::istringstream ids(part);
    prompts.emplace_back(std::istream_iterator<int>(ids), std::istream_iterator<int>());
    if (!ids.eof()) throw UserError("'" + part + "' is not a list of token ids");
  }
  return prompts;
}

void serve(const Options& options) {
  const llama::Checkpoint checkpoint(options.folder);
  llama::Config config = checkpoint.config;
  config.context = std::clamp(options.whole("context"), 1, config.context);
  llama::Model model(config, std::cref(checkpoint), options.whole("int4") != 0);
  for (std::string line; std::getline(std::cin, line);) {
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    const std::vector<std::vector<int>> prompts = prompts_in(line);
    model.start(prompts, options.values.at("temperature"), options.whole("seed"));
    std::vector<bool> ended(prompts.size());
    for (int step = 1; step <= options.whole("steps"); ++step) {
      for (std::size_t b = 0; const double token : model.tokens()) {
        std::cout << (ended[b] ? -1 : static_cast<int>(token)) << (b + 1 < ended.size() ? ' ' : '\n');
        if (std::ranges::count(checkpoint.stops, token) > 0) ended[b] = true;
        ++b;
      }
      std::cout.flush();
      if (step == options.whole("steps") || !model.has_room() || std::ranges::count(ended, false) == 0) break;
      model.advance();
    }
    std::cout << '\n' << std::flush;
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    serve({argc, argv});
  } catch (const std::exception& error) {
    std::cerr << "llama: " << error.what() << '\n';
    return 2;
  }
}
