// The kernel that repacks.
#include "compiler/jit/repack.h"
#include "kiln/kernel.h"
#include "kiln/language.h"

namespace kiln::detail {
namespace {

void copy_matrix(In from, Out to) {
  for (auto [m, n] : tiles(to)) to(m, n) = from(m, n);
}

template <int... Batch>
void copy_batch(In from, Out to) {
  for (auto at : tiles(each(to.size(Batch))..., to.size(-2), to.size(-1)))
    std::apply([&](auto... index) { to(index...) = from(index...); }, at);
}

/// Never destroyed, since another static object may launch a kernel as it goes.
const Kernel* keep(const Kernel& kernel) { return new Kernel(kernel.with("repack=off").with_records("")); }

}  // namespace

const Kernel& copy_kernel(int rank) {
  static const std::array by_rank{keep(jit(copy_matrix, "repack(from[m,n], to[m,n])")),
                                  keep(jit(copy_batch<0>, "repack(from[g,m,n], to[g,m,n])")),
                                  keep(jit(copy_batch<0, 1>, "repack(from, to)")),
                                  keep(jit(copy_batch<0, 1, 2>, "repack(from, to)")),
                                  keep(jit(copy_batch<0, 1, 2, 3>, "repack(from, to)"))};
  return *by_rank.at(rank - 2);
}

void launch_copy(const std::shared_ptr<Device>& device, Stream stream, const Tensor& from, const Tensor& to) {
  copy_kernel(to.rank).on(device).on(stream)(from, to);
}

}  // namespace kiln::detail
