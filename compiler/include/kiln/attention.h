// The stock attention kernels, for callers that change their scores.
#pragma once

#include <functional>

#include "kiln/language.h"

namespace kiln {

/// `o[b,h,s,e]` from `q[b,h,s,d]`, `k[b,kv,t,d]` and `v[b,kv,t,e]`. Give it to `jit`.
struct Attention {
  /// Where the scores stand. A query's position counts from the end, so that the last is at the last key.
  struct Place {
    Tile batch;
    Tile head;
    Tile query;
    Tile key;
  };

  bool causal = false;
  int window = 0;  ///< Keys at this distance or more are hidden; 0 hides none.
  /// Takes q k' / sqrt(d), and gives what the masks and the softmax get.
  std::function<Tile(const Tile& scores, const Place& at)> scores;

  void operator()(In q, In k, In v, Out o) const;
};

/// The same options over a paged cache, as in `jit(DecodeAttention{{.scores = alibi}})`. The arguments are
/// those of the stock kernels.
struct DecodeAttention : Attention {
  void operator()(In q, In k, In v, In pages, In lengths, Out o) const;
};
struct PrefillAttention : Attention {
  void operator()(In q, In k, In v, In pages, In lengths, In starts, Out o) const;
};

}  // namespace kiln
