// Kiln's own kernel code as release 0.1 had it. A tuning record names its kernel by a fingerprint of the
// trace, so mending such code would orphan the records of every kernel that calls it. Where no record has
// today's fingerprint, the kernel is traced once more through these, and that fingerprint counts too. They
// never run.
#pragma once

#include "kiln/attention.h"

namespace kiln::former {

/// While one lives, this thread traces for the former fingerprint.
class Scope {
 public:
  Scope() { ++depth; }
  ~Scope() { --depth; }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  static inline thread_local int depth = 0;
};

inline bool is_wanted() { return Scope::depth > 0; }

void attention(const Attention& options, In q, In k, In v, Out o);
void decode_attention(In q, In k, In v, In pages, In lengths, Out o);
void softmax(In x, Out y);
/// A graph's division of floats.
Tile quotient(const Tile& dividend, const Tile& divisor);

}  // namespace kiln::former
