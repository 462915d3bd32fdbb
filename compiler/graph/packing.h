// How values lie in memory: the order of images and filters, and the places of scratch buffers. A graph's
// shapes are channels-first, but a window loads channels fastest.
#pragma once

#include "compiler/graph/layout.h"

namespace kiln::graph {

/// The batch, the sides and then the channels.
Shape pixels_first(std::int64_t rank);

/// For [batch, channels, sides...].
View channels_last(const Shape& shape);

/// With as few channels as a photograph has, several taps share a tile of the product.
inline bool has_few_channels(const Shape& filter) { return filter[1] < 8; }

/// Its taps count as one dimension. With few channels, its taps and channels do.
View filter_packing(const Shape& image, const Shape& filter, DType dtype);

/// For each node that a window reads, or that follows from a window's result, the strides that it should
/// have.
std::vector<std::optional<View>> orders_of(const Listing& listing);

/// Places the scratch buffers. Each lives from the first launch that touches it to the last, and takes the
/// first gap that fits.
void pack_scratch(Layout& layout);

}  // namespace kiln::graph
