#pragma once

#include <cstdint>
#include <string_view>

namespace kiln {

/// Element types. `tf32` is stored as `fp32`, and allows an MMA to drop the low mantissa bits.
enum class DType : std::uint8_t {
  boolean,
  int8,
  uint8,
  int32,
  int64,
  e4m3,
  e5m2,
  fp16,
  bf16,
  tf32,
  fp32,
  fp64,
  uint32
};
using enum DType;

constexpr int size_of(DType type) {
  switch (type) {
    case boolean:
    case int8:
    case uint8:
    case e4m3:
    case e5m2: return 1;
    case fp16:
    case bf16: return 2;
    case int32:
    case uint32:
    case tf32:
    case fp32: return 4;
    case int64:
    case fp64: return 8;
  }
  return 0;
}

constexpr bool is_float(DType type) { return type >= e4m3 && type <= fp64; }

constexpr std::string_view name_of(DType type) {
  constexpr std::string_view names[] = {"bool", "int8", "uint8", "int32", "int64", "e4m3",  "e5m2",
                                        "fp16", "bf16", "tf32",  "fp32",  "fp64",  "uint32"};
  return names[static_cast<int>(type)];
}

}  // namespace kiln
