#include "runtime/sim/linker.h"
#include "runtime/sim/machine.h"

namespace kiln::sim {
namespace {

using Triple = std::array<u32, 3>;

Triple unflatten(u32 index, const Triple& sizes) {
  return {index % sizes[0], index / sizes[0] % sizes[1], index / sizes[0] / sizes[1]};
}

Triple divide(const Triple& a, const Triple& b) { return {a[0] / b[0], a[1] / b[1], a[2] / b[2]}; }

const std::map<std::string_view, Triple (*)(const Warp&, int)>& vectors() {
  static const std::map<std::string_view, Triple (*)(const Warp&, int)> table = {
      {"%tid",
       [](const Warp& w, int lane) { return unflatten(w.index * warp_size + lane, w.launch.shape.block); }},
      {"%ntid", [](const Warp& w, int) { return w.launch.shape.block; }},
      {"%ctaid", [](const Warp& w, int) { return w.cta.id; }},
      {"%nctaid", [](const Warp& w, int) { return w.launch.shape.grid; }},
      {"%clusterid", [](const Warp& w, int) { return divide(w.cta.id, w.launch.shape.cluster); }},
      {"%nclusterid", [](const Warp& w, int) { return divide(w.launch.shape.grid, w.launch.shape.cluster); }},
      {"%cluster_ctaid", [](const Warp& w, int) { return unflatten(w.cta.rank, w.launch.shape.cluster); }},
      {"%cluster_nctaid", [](const Warp& w, int) { return w.launch.shape.cluster; }}};
  return table;
}

const std::map<std::string_view, u64 (*)(const Warp&, int)>& scalars() {
  static const std::map<std::string_view, u64 (*)(const Warp&, int)> table = {
      {"WARP_SZ", [](const Warp&, int) -> u64 { return warp_size; }},
      {"%laneid", [](const Warp&, int lane) -> u64 { return lane; }},
      {"%warpid", [](const Warp& w, int) -> u64 { return w.index; }},
      {"%gridid", [](const Warp&, int) -> u64 { return 1; }},
      {"%nwarpid", [](const Warp&, int) -> u64 { return 64; }},
      {"%nsmid", [](const Warp& w, int) -> u64 { return w.launch.options.device.sms; }},
      {"%smid",
       [](const Warp& w, int) -> u64 {
         return (w.cluster.index * w.launch.ctas_per_cluster + w.cta.rank) % w.launch.options.device.sms;
       }},
      {"%cluster_ctarank", [](const Warp& w, int) -> u64 { return w.cta.rank; }},
      {"%cluster_nctarank", [](const Warp& w, int) -> u64 { return w.launch.ctas_per_cluster; }},
      {"%is_explicit_cluster",
       [](const Warp& w, int) -> u64 { return w.launch.ctas_per_cluster > 1 ? 1 : 0; }},
      {"%dynamic_smem_size", [](const Warp& w, int) -> u64 { return w.launch.shape.shared_bytes; }},
      {"%total_smem_size", [](const Warp& w, int) -> u64 { return w.cta.shared.size() - shared_begin; }},
      {"%lanemask_eq", [](const Warp&, int lane) { return u64{1} << lane; }},
      {"%lanemask_lt", [](const Warp&, int lane) { return low_bits(lane); }},
      {"%lanemask_le", [](const Warp&, int lane) { return low_bits(lane + 1); }},
      {"%lanemask_ge", [](const Warp&, int lane) { return all_lanes & ~low_bits(lane); }},
      {"%lanemask_gt", [](const Warp&, int lane) { return all_lanes & ~low_bits(lane + 1); }}};
  return table;
}

}  // namespace

std::function<u64(const Warp&, int)> special_register(std::string_view name) {
  if (const auto scalar = scalars().find(name); scalar != scalars().end()) return scalar->second;
  const std::size_t dot = name.find('.');
  const auto vector = vectors().find(name.substr(0, dot));
  if (vector == vectors().end() || dot + 2 != name.size() || name.back() < 'x' || name.back() > 'z')
    return {};
  return [get = vector->second, axis = name.back() - 'x'](const Warp& warp, int lane) -> u64 {
    return get(warp, lane)[axis];
  };
}

}  // namespace kiln::sim
