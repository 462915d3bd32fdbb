// The rewrites, as the rest of Kiln sees them. Only the folder ir/ includes MLIR.
#pragma once

#include <map>

#include "compiler/graph/listing.h"

namespace kiln::graph {

struct RewriteOptions {
  DType dtype = fp32;
  bool fuse = true;
  int vector_rows = 2;
};

/// What one rewrite did, and what it nearly did.
struct Record {
  int fired = 0;
  int missed = 0;
  std::vector<std::string> events;  ///< The first few of each.
  std::vector<std::string> misses;
};

using Report = std::map<std::string, Record, std::less<>>;

Listing rewrite(const Listing& listing, const RewriteOptions& options, Report& report);

/// Lines such as "hoist: 2 times", each followed by its events; then the near misses.
std::string text_of(const Report& report);

/// In the graph dialect.
std::string ir_of(const Listing& listing);

}  // namespace kiln::graph
