#pragma once

#include "kiln/stock.h"

namespace kiln::detail {

/// Runs `action`, and returns the families that it registers, which do not become stock kernels.
std::vector<Family> families_registered_by(const std::function<void()>& action);

/// The kernel of `family` that options such as "dtype=fp16 act=silu" choose.
Kernel member_of(const Family& family, std::string_view options);

}  // namespace kiln::detail
