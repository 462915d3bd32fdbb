#pragma once

#include <cstddef>
#include <functional>
#include <iosfwd>
#include <string>
#include <vector>

#include "kiln/schedule.h"

namespace kiln {

/// A schedule with every key set, and the cost model's time for it.
struct Estimate {
  Schedule schedule;
  double microseconds = 0;
};

struct TuneOptions {
  /// Schedules to try instead of the cost model's. A value may list alternatives, as in "stages=3|4". The
  /// model fills in the keys that are left out.
  std::vector<std::string> space;
  /// How many of the cost model's schedules to try. Some variants of the winner then challenge it.
  std::size_t candidates = 12;
  /// Tries every legal schedule, or every completion of those in `space`.
  bool exhaustive = false;
  /// If cuBLAS is the fastest, launches of this shape call it.
  bool allow_cublas = false;
  /// Is told of each step, such as ("compiling", 3, 12), by one thread at a time. By default the steps are
  /// shown on standard error if that is a terminal.
  std::function<void(const std::string& phase, std::size_t done, std::size_t total)> progress;
};

/// The tuner's ranking.
struct Tuning {
  struct Row {
    std::string schedule;     ///< Or "cublas".
    double microseconds = 0;  ///< Measured; 0 if it was not.
    double estimate = 0;      ///< By the cost model; 0 if it has none.
    std::string failure;      ///< Why it cannot win: it was refused, spilled, or gave a wrong result.
    bool wrong = false;       ///< The failure is a wrong result.
  };

  std::vector<Row> rows;  ///< The fastest first, and failures last.
  std::string chosen;     ///< What launches of this shape now use.
  std::string device;
  bool measured =
      false;  ///< If not, there was no GPU: the rows are ranked by the model, and nothing is recorded.
  std::string records;  ///< The file that now holds the choice, if any.
  double seconds = 0;

  [[nodiscard]] std::string str() const;
};

std::ostream& operator<<(std::ostream& out, const Tuning& tuning);

}  // namespace kiln
