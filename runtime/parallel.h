#pragma once

#include <cstddef>
#include <functional>

namespace kiln {

/// Calls `work` for each index below `count`, in rising order of start, on the cores that this process may
/// use. After an exception no further call starts, and the first exception is thrown here.
void parallel_for(std::size_t count, const std::function<void(std::size_t)>& work);

}  // namespace kiln
