// The builder folds whatever follows from the sizes into constants: positions, masks, counts. For a range of
// sizes, those that vary must be computed at run time.
#pragma once

#include "compiler/graph/listing.h"
#include "compiler/graph/ranges/algebra.h"

namespace kiln::graph {

/// Listings with one key were built in the same way, whatever their sizes.
std::string form_of(const Listing& listing);

/// `listings` have one form, and are the algebra's samples. Guards what their trail shows, and replaces each
/// constant that varies by nodes. Returns the tables that these read, as inputs from `first_table` on. Throws
/// `Unfit`.
std::vector<ConstantPointer> unfold(std::span<Listing> listings, std::int64_t first_table, Algebra& algebra);

}  // namespace kiln::graph
