// The kernel that repacks.
#include "compiler/jit/repack.h"
#include "kiln/kernel.h"
#include "kiln/language.h"

namespace kiln::detail {
namespace {

void copy_matrix(In from, Out to) {
  for (auto [m, n] : tiles(to)) to(m, n) = from(m, n);
}

void copy_batch(In from, Out to) {
  for (auto [g, m, n] : tiles(each(to.size(0)), to.size(1), to.size(2))) to(g, m, n) = from(g, m, n);
}

/// Never destroyed, since another static object may launch a kernel as it goes.
const Kernel& keep(const Kernel& kernel) { return *new Kernel(kernel.with("repack=off").with_records("")); }

}  // namespace

void launch_copy(const std::shared_ptr<Device>& device, Stream stream, const Tensor& from, const Tensor& to) {
  static const Kernel& matrix = keep(jit(copy_matrix, "repack(from[m,n], to[m,n])"));
  static const Kernel& batch = keep(jit(copy_batch, "repack(from[g,m,n], to[g,m,n])"));
  if (to.rank <= 3) {
    (to.rank == 2 ? matrix : batch).on(device).on(stream)(from, to);
    return;
  }
  for (std::int64_t i = 0; i < to.sizes[0]; ++i)
    launch_copy(device, stream, from.select(0, i), to.select(0, i));
}

}  // namespace kiln::detail
