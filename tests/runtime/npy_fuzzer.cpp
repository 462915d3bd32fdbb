// libFuzzer's entry: any bytes are refused with a UserError, or read as an array that survives a round trip.
#include <cstdlib>

#include "kiln/error.h"
#include "runtime/npy.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  kiln::Npy array;
  try {
    array = kiln::parse_npy({reinterpret_cast<const char*>(data), size});
  } catch (const kiln::UserError&) {
    return 0;
  }
  const kiln::Npy again = kiln::parse_npy(kiln::format_npy(array));
  if (again.shape != array.shape || again.data != array.data || again.fortran_order != array.fortran_order)
    std::abort();
  try {
    static_cast<void>(array.to(static_cast<kiln::DType>(size % (static_cast<int>(kiln::uint32) + 1))));
  } catch (const kiln::UserError&) {
    return 0;
  }
  return 0;
}
