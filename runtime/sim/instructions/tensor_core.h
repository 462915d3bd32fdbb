// What the three generations of MMA share: reading operands, multiplying them, and accumulating.
#pragma once

#include <vector>

#include "runtime/sim/access.h"
#include "runtime/sim/matrix_descriptor.h"

namespace kiln::sim {

class Decoder;

/// Every operand type converts exactly to fp32, and so does the sum of 32 products of 8-bit integers.
class ElementReader {
 public:
  explicit ElementReader(Type type);
  /// The element in the low bits.
  float operator()(u32 bits) const {
    return table_ != nullptr ? table_[bits & mask_] : as_float(bits << shift_ & mask_);
  }

 private:
  const float* table_ = nullptr;
  u32 mask_ = 0;
  int shift_ = 0;
};

/// A is m x k and B is k x n, both row-major.
struct Product {
  /// Reuses one set of buffers for each host thread.
  static Product& start(u32 m, u32 n, u32 k);

  /// Reads rows `first` onwards of the A in shared memory, as rows `to` to `to + count` of the product's.
  void read_a(Access& access, Cta& cta, const MatrixDescriptor& matrix, Major major, Type type, u32 first,
              u32 count, u32 to);
  /// Reads `count` columns of the B in shared memory, as columns `to` onwards of the product's.
  void read_b(Access& access, Cta& cta, const MatrixDescriptor& matrix, Major major, Type type, u32 count,
              u32 to);
  /// Reads 16 rows of A from the registers of a warp.
  void read_a(const Warp& warp, const std::vector<Row>& fragment, Type type);
  /// Sets `sums`, which is m x n, to `sign` times A B.
  void multiply(float sign = 1);
  /// Adds `sums` to a fragment of 16 rows in registers. `kept` are the lanes that keep their `from`.
  void accumulate(Warp& warp, const std::vector<Row>& to, Type to_type, const std::vector<Row>& from,
                  Type from_type, Mask kept, bool saturate) const;

  u32 m = 0, n = 0, k = 0;
  std::vector<float> a, b, sums;
};

/// Whether tensor cores multiply these operand types into this accumulator type.
bool can_multiply(Type a, Type b, Type accumulator);

/// `old`, of type `from`, plus `sum`, as the bits of type `to`.
u32 add_to_accumulator(u32 old, Type from, float sum, Type to, bool saturate);

/// Decodes the rest of a warp's MMA of any shape, slowly. `types` are those of D, A, B and C.
void multiply_fragments(Decoder& d, const std::array<u32, 3>& shape, const std::array<Type, 4>& types);

/// Parses the `16n8k16` of a shape's modifier; all zero if it is malformed.
std::array<u32, 3> parse_shape(std::string_view text);

}  // namespace kiln::sim
