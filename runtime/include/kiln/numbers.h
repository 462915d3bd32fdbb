// Elements of every `DType` on the host.
#pragma once

#include <optional>
#include <string_view>

#include "kiln/dtype.h"

namespace kiln {

/// Exact, except for an int64 beyond 2^53.
double load_number(DType type, const void* element);

/// Converts as the device does. Floats round to nearest even, and the 8-bit ones saturate; tf32 keeps all the
/// bits of fp32. Integers truncate and saturate, and NaN gives zero.
void store_number(DType type, void* element, double value);

/// `value` after a store and a load.
double round_to(DType type, double value);

/// The distance from 1 to the next value that an MMA can tell from it; 0 for an integer type.
double epsilon_of(DType type);

/// Reads Kiln's names and those of NumPy and PyTorch, in any case.
std::optional<DType> find_dtype(std::string_view name);

/// Like `find_dtype`, but throws `UserError` with the known names.
DType parse_dtype(std::string_view name);

}  // namespace kiln
