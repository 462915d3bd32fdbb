#pragma once

#include <string>
#include <vector>

#include "kiln/dtype.h"
#include "kiln/schedule.h"

namespace kiln {

/// How a kernel runs at one shape, and why it is no faster.
struct Explanation {
  Schedule schedule;
  std::string plan;
  std::string limit;  ///< The resource that the cost model expects to be busiest.
  /// What keeps it from a faster path. Most start with a line of the kernel.
  std::vector<std::string> obstacles;

  /// The least that any schedule must do. An extent that only the device knows counts as its expected value.
  double bytes = 0;
  double flops = 0;       ///< Of the MMAs.
  DType operands = bf16;  ///< Of the MMA with the most flops.

  [[nodiscard]] std::string str() const {
    std::string text = "schedule: " + schedule.str() + "\nplan: " + plan + "\nlimit: " + limit + "\n";
    for (const std::string& obstacle : obstacles) text += obstacle + "\n";
    return text;
  }
};

}  // namespace kiln
