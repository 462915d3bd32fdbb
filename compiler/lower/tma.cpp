// Tensor maps, and the loads and stores that go through them.
#include "compiler/analysis/scalars.h"
#include "compiler/analysis/staging.h"
#include "compiler/dialect/launch.h"
#include "compiler/lower/lowering.h"

namespace kiln::compiler {
namespace {

const Wrapper tensor_map_struct{"TensorMap", R"(struct __align__(128) TensorMap {
  unsigned char opaque[128];
};)",
                                Feature::tma};

const Wrapper prefetch_map{"prefetch_map",
                           R"(__device__ __forceinline__ void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
})"};

const Wrapper wait_for_stores{
    "wait_for_stores",
    R"(// Returns when all but `Pending` of this thread's TMA stores have read their buffers.
template <int Pending>
__device__ __forceinline__ void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
})"};

/// The pieces of a wrapper that name its coordinates, which are operands `first` on.
struct Coordinates {
  std::string parameters;
  std::string operands;
  std::string constraints;
};

Coordinates coordinates(int rank, int first) {
  Coordinates text;
  for (int i = 0; i < rank; ++i) {
    text.parameters += fmt::format(", int c{}", i);
    text.operands += fmt::format("{}%{}", i == 0 ? "" : ", ", first + i);
    text.constraints += fmt::format(R"(, "r"(c{}))", i);
  }
  return text;
}

Wrapper tma_load(int rank, bool multicast, bool paired) {
  const Coordinates text = coordinates(rank, 3);
  const std::string name = multicast ? "tma_multicast" : paired ? "tma_load_paired" : "tma_load";
  return {
      name,
      fmt::format(R"(__device__ __forceinline__ void {}(int to, int barrier, const TensorMap& map{}{}) {{{}
  asm volatile("cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes{} [%0], [%2, {{{}}}], [%1]{};"
               ::"r"(to), "r"(barrier), "l"(&map){}{} : "memory");
}})",
                  name, text.parameters, multicast ? ", unsigned short ctas" : "",
                  paired ? "\n  // Both CTAs of a pair signal the leader's barrier.\n  "
                           "asm(\"mapa.shared::cluster.u32 %0, %0, 0;\" : \"+r\"(barrier));"
                         : "",
                  rank,
                  multicast ? ".multicast::cluster"
                  : paired  ? ".cta_group::2"
                            : "",
                  text.operands, multicast ? fmt::format(", %{}", 3 + rank) : "", text.constraints,
                  multicast ? R"(, "h"(ctas))" : ""),
      paired ? Feature::tcgen05 : Feature::tma};
}

Wrapper tma_store(int rank) {
  const Coordinates text = coordinates(rank, 2);
  return {"tma_store",
          fmt::format(R"(__device__ __forceinline__ void tma_store(int from, const TensorMap& map{}) {{
  asm volatile("cp.async.bulk.tensor.{}d.global.shared::cta.bulk_group [%1, {{{}}}], [%0];\n\tcp.async.bulk.commit_group;"
               ::"r"(from), "l"(&map){} : "memory");
}})",
                      text.parameters, rank, text.operands, text.constraints)};
}

}  // namespace

SmallVector<int> Lowering::map_order(const TensorAccess& access) {
  SmallVector<int> order{access.type().getDense()};
  for (int dimension = access.type().getRank(); dimension-- > 0;) {
    if (dimension != order[0]) order.push_back(dimension);
  }
  return order;
}

Value Lowering::tensor_map(const TensorAccess& access, StringRef rows, const SharedLayout& box) {
  const int argument = static_cast<int>(llvm::cast<BlockArgument>(access.view).getArgNumber());
  TensorMapDescription map{.argument = argument,
                           .swizzle_bytes = box.swizzle_bytes == 16 ? 0 : box.swizzle_bytes};
  for (const int dimension : map_order(access)) {
    const StringAttr axis = range_axis(access.indices[dimension]);
    const int extent = map.dimensions.empty() ? box.columns : axis && axis == rows ? box.rows : 1;
    map.dimensions.push_back({formula_of(access.limits[dimension]).value_or(Formula()),
                              formula(Formula::Op::stride, argument, dimension), extent});
  }
  const std::size_t before = parameters_.size();
  const Value value = parameter(parameter_name(access.view) + "_map", c_type(use(tensor_map_struct)),
                                encode(builder.getContext(), map), -1);
  if (parameters_.size() > before && prefetches_ != nullptr) {
    auto early = Builder(builder.getUnknownLoc(), prefetches_);
    thread::CallOp::create(early, Type(), use(prefetch_map), value);
  }
  return value;
}

SmallVector<Input> Lowering::corner(const TensorAccess& access, const Registers& offsets) {
  SmallVector<Input> inputs;
  for (const int dimension : map_order(access)) {
    const StringAttr axis = range_axis(access.indices[dimension]);
    const auto offset = axis ? offsets.find(std::string_view(axis.strref())) : offsets.end();
    inputs.push_back(index(start_of(access.indices[dimension])) +
                     (offset == offsets.end() ? Int(0) : offset->second));
  }
  return inputs;
}

void Lowering::lower_tma_copy(sched::CopyOp copy, sched::ChannelOp channel) {
  const TensorAccess access = TensorAccess::of(copy);
  const sched::BufferType buffer = copy.getBuffer().getType();
  const SharedLayout layout = shared_layout_of(buffer);

  // The CTAs that want this tile each fetch a share of its rows for all of them.
  int shares = 1;
  Int share = 0;
  int sharers = 1;
  Int lowest = cluster_rank();
  for (const int axis : copy.getMulticast()) {
    const int ctas = schedule_.cluster[axis];
    const int spacing = axis == 0 ? 1 : schedule_.cluster[0];
    const bool only = ctas == cluster_size(schedule_);
    const Int place = only ? cluster_rank() : cluster_rank() / spacing % ctas;
    for (int cta = 1, row = sharers; cta < ctas; ++cta) sharers |= row << (cta * spacing);
    share = share + place * shares;
    lowest = lowest - place * spacing;
    shares *= ctas;
  }
  const int share_rows = layout.rows / shares;
  int box_rows = std::min(share_rows, 256);
  while (share_rows % box_rows != 0) box_rows -= 8;
  const Value map = tensor_map(access, buffer.getRowAxis(),
                               SharedLayout::of(box_rows, layout.panel_columns(), layout.element_bytes));
  // A pair's CTAs each hold half of the right operand.
  const auto half = [&](StringAttr axis, int extent) {
    return extent < size_of_axis(source_, axis) ? cluster_rank() * extent : Int(0);
  };

  when(is_leader(), [&] {
    repeat(layout.columns / layout.panel_columns(), "panel", [&](const Int& panel) {
      repeat(share_rows / box_rows, "box", [&](const Int& box) {
        const Int row = share * share_rows + box * box_rows;
        SmallVector<Input> inputs{
            index(copy.getBuffer()) + panel * layout.panel_bytes() + row * layout.swizzle_bytes,
            filling_barrier(channel), map};
        llvm::append_range(
            inputs, corner(access, {{buffer.getRowAxis().str(), row + half(buffer.getRowAxis(), layout.rows)},
                                    {buffer.getColumnAxis().str(),
                                     panel * layout.panel_columns() +
                                         half(buffer.getColumnAxis(), layout.columns)}}));
        if (shares > 1) inputs.push_back(Int(sharers) << lowest);
        call(tma_load(access.type().getRank(), shares > 1, cta_group() == 2), inputs);
      });
    });
  });
}

void Lowering::lower_tma_store(tile::StoreOp store) {
  const TensorAccess access = TensorAccess::of(store);
  const BoxedStore boxed = boxed_store(store, team_).value_or(BoxedStore());
  const StoreBox& box = boxed.box;
  const Layout layout = layout_of(access.shape);
  const AxisLayout& rows = layout.at(boxed.rows);
  const AxisLayout& columns = layout.at(boxed.columns);
  const Value map = tensor_map(access, boxed.rows, box.staging);
  const Value buffer =
      once("store buffer", [&] { return variable("store_buffer", builder.getI32Type(), {}, value_of(0)); });
  const Int buffers = shared_ + static_cast<int>(store.getOffset().value_or(0)) +
                      warp_in_role() * (StoreBox::buffers * StoreBox::max_bytes);

  repeat(rows.registers() / box.row_registers, "box_row", [&](const Int& i) {
    repeat(columns.registers() / box.column_registers, "box", [&](const Int& j) {
      const Int staging = (buffers + integer(get(buffer))).named("staging");
      when(lane() == 0, [&] { call(fmt::format("{}<{}>", use(wait_for_stores), StoreBox::buffers - 1)); });
      call("__syncwarp");
      write_shared(store.getValue(), staging, box.staging, {&rows, i * box.row_registers, box.row_registers},
                   {&columns, j * box.column_registers, box.column_registers});
      fence(sched::FenceKind::async_proxy);
      call("__syncwarp");
      when(lane() == 0, [&] {
        SmallVector<Input> inputs{staging, map};
        llvm::append_range(
            inputs, corner(access, {{rows.axis, warp_part(rows) + rows.register_part(i * box.row_registers)},
                                    {columns.axis,
                                     warp_part(columns) + columns.register_part(j * box.column_registers)}}));
        call(tma_store(access.type().getRank()), inputs);
      });
      set(buffer, {}, value_of(integer(get(buffer)) ^ StoreBox::max_bytes));
    });
  });
}

void Lowering::finish_tma_stores() {
  if (once_.contains("store buffer")) when(lane() == 0, [&] { call(use(wait_for_stores) + "<0>"); });
}

}  // namespace kiln::compiler
