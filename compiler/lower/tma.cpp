// Tensor maps, and the loads and stores that go through them.
#include "compiler/analysis/im2col.h"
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

struct LoadKind {
  bool multicast = false;
  bool paired = false;
  bool im2col = false;
  bool streamed = false;
  bool local = false;  ///< The destination is spelled as this CTA's own.
};

Wrapper tma_load(int rank, LoadKind kind) {
  const auto [multicast, paired, im2col, streamed, local] = kind;
  Coordinates text = coordinates(rank, 3);
  std::string name = multicast ? "tma_multicast" : paired ? "tma_load_paired" : "tma_load";
  std::string modifiers = multicast ? ".multicast::cluster" : paired ? ".cta_group::2" : "";
  std::string last_operands;
  int next = 3 + rank;
  const auto add_short = [&](std::string_view parameter) {
    text.parameters += fmt::format(", unsigned short {}", parameter);
    text.constraints += fmt::format(R"(, "h"({}))", parameter);
    return fmt::format("%{}", next++);
  };
  if (im2col) {
    name += "_im2col";
    last_operands = ", {" + add_short("across");
    last_operands += ", " + add_short("down") + "}";
  }
  if (multicast) last_operands += ", " + add_short("ctas");
  std::string preamble;
  if (paired) {
    preamble +=
        "\n  // Both CTAs of a pair signal the leader's barrier.\n"
        R"(  asm("mapa.shared::cluster.u32 %0, %0, 0;" : "+r"(barrier));)";
  }
  if (streamed) {
    preamble +=
        "\n  long long policy;\n"
        R"(  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));)";
    modifiers += ".L2::cache_hint";
    last_operands += fmt::format(", %{}", next);
    text.constraints += R"(, "l"(policy))";
  }
  return {name,
          fmt::format(R"(__device__ __forceinline__ void {}(int to, int barrier, const TensorMap& map{}) {{{}
  asm volatile("cp.async.bulk.tensor.{}d.shared::{}.global{}.mbarrier::complete_tx::bytes{} [%0], [%2, {{{}}}], [%1]{};"
               ::"r"(to), "r"(barrier), "l"(&map){} : "memory");
}})",
                      name, text.parameters, preamble, rank, local ? "cta" : "cluster",
                      im2col ? ".im2col" : "", modifiers, text.operands, last_operands, text.constraints),
          paired ? Feature::tcgen05 : Feature::tma};
}

/// Moves arithmetic out of `loop` if it can. NVRTC would not move a division past a barrier's wait.
bool hoist(Value value, Operation* loop) {
  if (!loop->isAncestor(value.getParentBlock()->getParentOp())) return true;
  Operation* op = value.getDefiningOp();
  if (op == nullptr || !isa<arith::ArithDialect>(op->getDialect()) ||
      !llvm::all_of(op->getOperands(), [&](Value operand) { return hoist(operand, loop); })) {
    return false;
  }
  op->moveBefore(loop);
  return true;
}

Wrapper tma_prefetch(int rank) {
  const Coordinates text = coordinates(rank, 1);
  return {"tma_prefetch",
          fmt::format(R"(__device__ __forceinline__ void tma_prefetch(const TensorMap& map{}) {{
  asm volatile("cp.async.bulk.prefetch.tensor.{}d.L2.global [%0, {{{}}}];" ::"l"(&map){});
}})",
                      text.parameters, rank, text.operands, text.constraints)};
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
  if (const auto im2col = Im2col::of(access)) {
    map.pixels = box.rows;
    for (auto [dimension, side] : llvm::zip(llvm::drop_begin(map.dimensions), im2col->sides))
      std::tie(dimension.step, dimension.lower, dimension.upper) =
          std::tie(side.step, side.lower, side.upper);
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

SmallVector<Input> Lowering::first_pixel(const TensorAccess& access, const Int& row, const Int& channel,
                                         Operation* loop) {
  const Im2col im2col = Im2col::of(access).value_or(Im2col());
  SmallVector<Input> inputs{index(start_of(access.indices.back())) + channel};
  const auto add = [&](const Int& coordinate, StringRef name) {
    inputs.push_back(value_of(coordinate.named(name)));
    if (loop != nullptr) hoist(inputs.back().value, loop);
  };
  Int place = index(im2col.first) + row;
  for (const Im2col::Side& side : im2col.sides) {
    add(place % index(side.places) * side.step + side.lower, inputs.size() == 1 ? "left" : "top");
    place = place / index(side.places);
  }
  add(place, "image");
  for (const Im2col::Side& side : im2col.sides) inputs.push_back(index(side.offset));
  return inputs;
}

bool Lowering::only_describes_copies(Value tile) {
  return llvm::all_of(tile.getUsers(), [](Operation* user) {
    if (auto copy = dyn_cast<sched::CopyOp>(user))
      return channel_of(copy.getBuffer().getDefiningOp()).getWriter() == sched::Agent::tma;
    return isa<tile::MapOp>(user) && only_describes_copies(user->getResult(0));
  });
}

void Lowering::for_each_box(const TensorAccess& access, sched::BufferType buffer, ArrayRef<int> multicast,
                            llvm::function_ref<void(const Int&, ArrayRef<Input>, std::optional<Int>)> body) {
  const SharedLayout layout = shared_layout_of(buffer);

  // The CTAs that want this tile each fetch a share of its rows for all of them.
  int shares = 1;
  Int share = 0;
  int sharers = 1;
  Int lowest = cluster_rank();
  for (const int axis : multicast) {
    const int ctas = phase_.clusterSide(axis);
    const int spacing = axis == 0 ? 1 : phase_.clusterSide(0);
    const bool only = ctas == phase_.clusterSize();
    const Int place = only ? cluster_rank() : cluster_rank() / spacing % ctas;
    for (int cta = 1, row = sharers; cta < ctas; ++cta) sharers |= row << (cta * spacing);
    share = share + place * shares;
    lowest = lowest - place * spacing;
    shares *= ctas;
  }
  const int share_rows = layout.rows / shares;
  int box_rows = std::min(share_rows, 256);
  while (share_rows % box_rows != 0) box_rows -= 8;
  const Value map =
      tensor_map(access, buffer.getRowAxis(),
                 {box_rows, layout.panel_columns(), layout.element_bytes, layout.swizzle_bytes});
  // A pair's CTAs each hold half of the right operand.
  const auto half = [&](StringAttr axis, int extent) {
    return extent < size_of_axis(source_, axis) ? cluster_rank() * extent : Int(0);
  };

  Operation* loop = builder.getInsertionBlock()->getParentOp();
  if (!isa<scf::ForOp>(loop)) loop = loop->getParentOfType<scf::ForOp>();
  when(is_leader(), [&] {
    repeat(layout.columns / layout.panel_columns(), "panel", [&](const Int& panel) {
      repeat(share_rows / box_rows, "box", [&](const Int& box) {
        const Int row = share * share_rows + box * box_rows;
        SmallVector<Input> inputs{map};
        const Int down = row + half(buffer.getRowAxis(), layout.rows);
        const Int across = panel * layout.panel_columns() + half(buffer.getColumnAxis(), layout.columns);
        const bool im2col = Im2col::of(access).has_value();
        llvm::append_range(inputs, im2col ? first_pixel(access, down, across, loop)
                                          : corner(access, {{buffer.getRowAxis().str(), down},
                                                            {buffer.getColumnAxis().str(), across}}));
        body(panel * layout.panel_bytes() + row * layout.swizzle_bytes, inputs,
             shares > 1 ? std::optional(Int(sharers) << lowest) : std::nullopt);
      });
    });
  });
}

void Lowering::lower_tma_prefetch(sched::PrefetchOp prefetch, sched::BufferType buffer) {
  const TensorAccess access = TensorAccess::of(prefetch);
  for_each_box(access, buffer, prefetch.getMulticast(), [&](const Int&, ArrayRef<Input> box, const auto&) {
    call(tma_prefetch(access.type().getRank()), box);
  });
}

void Lowering::lower_tma_copy(sched::CopyOp copy, sched::ChannelOp channel) {
  const TensorAccess access = TensorAccess::of(copy);
  // On GeForce Blackwell, ptxas makes a call, with a stack frame, of a load to `.shared::cluster`.
  const bool local = !chip_.has(Feature::multicast);
  const auto load = [&](const Int& offset, ArrayRef<Input> box, const std::optional<Int>& sharers) {
    SmallVector<Input> inputs{index(copy.getBuffer()) + offset, filling_barrier(channel)};
    llvm::append_range(inputs, box);
    if (sharers) inputs.push_back(*sharers);
    call(tma_load(access.type().getRank(), {.multicast = sharers.has_value(),
                                            .paired = cta_group() == 2,
                                            .im2col = Im2col::of(access).has_value(),
                                            .streamed = phase_.getStream(),
                                            .local = local}),
         inputs);
  };
  for_each_box(access, copy.getBuffer().getType(), copy.getMulticast(), load);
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
