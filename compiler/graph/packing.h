// The order in memory of images and filters. A graph's shapes are channels-first, but a window loads channels
// fastest.
#pragma once

#include "compiler/graph/view.h"

namespace kiln::graph {

/// For [batch, channels, sides...].
View channels_last(const Shape& shape);

/// With as few channels as a photograph has, several taps share a tile of the product.
inline bool has_few_channels(const Shape& filter) { return filter[1] < 8; }

/// Its taps count as one dimension. With few channels, its taps and channels do.
View filter_packing(const Shape& image, const Shape& filter, DType dtype);

/// For each node that a window reads, or that follows from a window's result, the strides that it should
/// have.
std::vector<std::optional<View>> orders_of(const Listing& listing);

}  // namespace kiln::graph
