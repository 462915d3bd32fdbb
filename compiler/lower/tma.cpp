#include "compiler/lower/tma.h"

#include "compiler/analysis/access.h"
#include "compiler/analysis/im2col.h"
#include "compiler/analysis/scalars.h"
#include "compiler/analysis/staging.h"
#include "compiler/dialect/launch.h"
#include "compiler/lower/channels.h"
#include "compiler/lower/fences.h"
#include "compiler/lower/shared_memory.h"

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

/// `row` is the coordinate that runs down a box's rows.
Wrapper tma_load_below(int rank, int row) {
  std::string place;
  for (int i = 0; i < rank; ++i) place += fmt::format(", c{}", i);
  const std::string name = fmt::format("tma_load_below{}", row);
  return {
      name,
      fmt::format(
          R"(// A box with zeros from row `limit` on. One that this cuts goes by eight rows, and around the cut by one.
template <int Rows>
__device__ __forceinline__ void {0}(int to, int barrier, const TensorMap& map, const TensorMap& eight,
                                                const TensorMap& one, int limit{1}) {{
  const int first = c{2};
  if (first >= limit) c{2} = -Rows;
  if (first >= limit || limit - first >= Rows) return tma_load(to, barrier, map{3});
#pragma unroll 1
  for (int row = 0; row < Rows; ++row) {{
    const int left = limit - first - row;
    c{2} = left > 0 ? first + row : -8;
    if (row % 8 == 0 && (left <= 0 || left >= 8)) {{
      tma_load(to + row * 128, barrier, eight{3});
      row += 7;
    }} else {{
      tma_load(to + row * 128, barrier, one{3});
    }}
  }}
}})",
          name, coordinates(rank, 0).parameters, row, place)};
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

Wrapper tma_store(int rank, bool adds) {
  const Coordinates text = coordinates(rank, 2);
  const std::string name = adds ? "tma_add" : "tma_store";
  return {name, fmt::format(R"(__device__ __forceinline__ void {}(int from, const TensorMap& map{}) {{
  asm volatile("cp{}.async.bulk.tensor.{}d.global.shared::cta{}.bulk_group [%1, {{{}}}], [%0];\n\tcp.async.bulk.commit_group;"
               ::"r"(from), "l"(&map){} : "memory");
}})",
                            name, text.parameters, adds ? ".reduce" : "", rank, adds ? ".add" : "",
                            text.operands, text.constraints)};
}

SmallVector<int> map_order(const TensorAccess& access) {
  SmallVector<int> order{access.type().getDense()};
  for (int dimension = access.type().getRank(); dimension-- > 0;) {
    if (dimension != order[0]) order.push_back(dimension);
  }
  return order;
}

/// With `cut`, the kernel applies the limit of the rows itself.
Value tensor_map(ThreadCode& t, const TensorAccess& access, StringRef rows, const SharedLayout& box,
                 bool cut = false) {
  const int argument = static_cast<int>(llvm::cast<BlockArgument>(access.view).getArgNumber());
  TensorMapDescription map{.argument = argument,
                           .swizzle_bytes = box.swizzle_bytes == 16 ? 0 : box.swizzle_bytes};
  for (const int dimension : map_order(access)) {
    const StringAttr axis = range_axis(access.indices[dimension]);
    const int extent = map.dimensions.empty() ? box.columns : axis && axis == rows ? box.rows : 1;
    map.dimensions.push_back({cut && axis && axis == rows
                                  ? formula(Formula::Op::size, argument, dimension)
                                  : formula_of(access.limits[dimension]).value_or(Formula()),
                              formula(Formula::Op::stride, argument, dimension), extent});
  }
  if (const auto im2col = Im2col::of(access)) {
    map.pixels = box.rows;
    for (auto [dimension, side] : llvm::zip(llvm::drop_begin(map.dimensions), im2col->sides))
      std::tie(dimension.step, dimension.lower, dimension.upper) =
          std::tie(side.step, side.lower, side.upper);
  }
  const Value value = t.parameter(parameter_name(access.view) + "_map", t.c_type(t.use(tensor_map_struct)),
                                  encode(t.builder.getContext(), map), -1);
  const auto prefetches = [&](Operation* user) { return user->getBlock() == t.setup->getBlock(); };
  if (t.setup != nullptr && llvm::none_of(value.getUsers(), prefetches)) {
    auto early = Builder(t.builder.getUnknownLoc(), t.setup);
    thread::CallOp::create(early, Type(), t.use(prefetch_map), value);
  }
  return value;
}

SmallVector<Input> corner(ThreadCode& t, const TensorAccess& access, const Registers& offsets) {
  SmallVector<Input> inputs;
  for (const int dimension : map_order(access)) {
    const StringAttr axis = range_axis(access.indices[dimension]);
    const auto offset = axis ? offsets.find(std::string_view(axis.strref())) : offsets.end();
    inputs.push_back(t.index(start_of(access.indices[dimension])) +
                     (offset == offsets.end() ? Int(0) : offset->second));
  }
  return inputs;
}

SmallVector<Input> first_pixel(ThreadCode& t, const TensorAccess& access, const Int& row, const Int& channel,
                               Operation* loop) {
  const Im2col im2col = Im2col::of(access).value_or(Im2col());
  SmallVector<Input> inputs{t.index(start_of(access.indices.back())) + channel};
  const auto add = [&](const Int& coordinate, StringRef name) {
    inputs.push_back(t.value_of(coordinate.named(name)));
    if (loop != nullptr) hoist(inputs.back().value, loop);
  };
  Int place = t.index(im2col.first) + row;
  for (const Im2col::Side& side : im2col.sides) {
    add(place % t.index(side.places) * side.step + side.lower, inputs.size() == 1 ? "left" : "top");
    place = place / t.index(side.places);
  }
  add(place, "image");
  for (const Im2col::Side& side : im2col.sides) inputs.push_back(t.index(side.offset));
  return inputs;
}

struct Box {
  SharedLayout shape;
  Int offset;  ///< In the buffer.
  SmallVector<Input> corner;
  std::optional<Int> sharers;  ///< The mask of the CTAs that get it, if there are several.
};

/// Calls `body` for each box that this CTA fetches of the buffer's first `rows`, or with 0 of all.
void for_each_box(ThreadCode& t, const TensorAccess& access, sched::BufferType buffer, int rows,
                  ArrayRef<int> multicast, llvm::function_ref<void(const Box&)> body) {
  const SharedLayout layout = shared_layout_of(buffer);

  // The CTAs that want this tile each fetch a share of its rows for all of them.
  int shares = 1;
  Int share = 0;
  int sharers = 1;
  Int lowest = t.cluster_rank();
  for (const int axis : multicast) {
    const int ctas = t.phase.clusterSide(axis);
    const int spacing = axis == 0 ? 1 : t.phase.clusterSide(0);
    const bool only = ctas == t.phase.clusterSize();
    const Int place = only ? t.cluster_rank() : t.cluster_rank() / spacing % ctas;
    for (int cta = 1, row = sharers; cta < ctas; ++cta) sharers |= row << (cta * spacing);
    share = share + place * shares;
    lowest = lowest - place * spacing;
    shares *= ctas;
  }
  const int share_rows = (rows > 0 ? rows : layout.rows) / shares;
  int box_rows = std::min(share_rows, largest_box);
  while (share_rows % box_rows != 0) box_rows -= 8;
  const SharedLayout shape{box_rows, layout.panel_columns(), layout.element_bytes, layout.swizzle_bytes};
  // A pair's CTAs each hold half of the right operand.
  const auto half = [&](StringAttr axis, int extent) {
    return extent < size_of_axis(t.kernel, axis) ? t.cluster_rank() * extent : Int(0);
  };

  Operation* loop = t.builder.getInsertionBlock()->getParentOp();
  if (!isa<scf::ForOp>(loop)) loop = loop->getParentOfType<scf::ForOp>();
  t.when(t.is_leader(), [&] {
    t.repeat(layout.columns / layout.panel_columns(), "panel", [&](const Int& panel) {
      t.repeat(share_rows / box_rows, "box", [&](const Int& box) {
        const Int row = share * share_rows + box * box_rows;
        const Int down = row + half(buffer.getRowAxis(), layout.rows);
        const Int across = panel * layout.panel_columns() + half(buffer.getColumnAxis(), layout.columns);
        const bool im2col = Im2col::of(access).has_value();
        const SmallVector<Input> at =
            im2col ? first_pixel(t, access, down, across, loop)
                   : corner(t, access,
                            {{buffer.getRowAxis().str(), down}, {buffer.getColumnAxis().str(), across}});
        body({shape,
              panel * layout.panel_bytes() +
                  row * (std::int64_t{layout.panel_columns()} * layout.element_bytes),
              at, shares > 1 ? std::optional(Int(sharers) << lowest) : std::nullopt});
      });
    });
  });
}

/// Behind `hoist=off`, ptxas does not see that a test of the lane leaves one, and would loop over the lanes.
Int issues_stores(ThreadCode& t) { return team_of(t.kernel).getHoist() ? t.lane() == 0 : t.is_elected(); }

}  // namespace

void lower_tma_prefetch(ThreadCode& t, sched::PrefetchOp prefetch) {
  const auto buffer = llvm::cast<sched::BufferType>(prefetch.getBufferAttr().getValue());
  const TensorAccess access = TensorAccess::of(prefetch);
  for_each_box(t, access, buffer, 0, prefetch.getMulticast(), [&](const Box& box) {
    SmallVector<Input> inputs{tensor_map(t, access, buffer.getRowAxis(), box.shape)};
    llvm::append_range(inputs, box.corner);
    t.call(tma_prefetch(access.type().getRank()), inputs);
  });
}

void lower_tma_copy(ThreadCode& t, sched::CopyOp copy, sched::ChannelOp channel) {
  const TensorAccess access = TensorAccess::of(copy);
  const int rank = access.type().getRank();
  const StringAttr rows = copy.getBuffer().getType().getRowAxis();
  const auto load = [&](const Box& box) {
    const int page = static_cast<int>(copy.getFirst()) * box.shape.swizzle_bytes;
    const Value map = tensor_map(t, access, rows, box.shape, copy.getCut());
    SmallVector<Input> inputs{t.index(copy.getBuffer()) + (box.offset + page), filling_barrier(t, channel),
                              map};
    // On GeForce Blackwell, ptxas makes a call, with a stack frame, of a load to `.shared::cluster`.
    std::string function = t.use(tma_load(rank, {.multicast = box.sharers.has_value(),
                                                 .paired = t.cta_group() == 2,
                                                 .im2col = Im2col::of(access).has_value(),
                                                 .streamed = t.phase.getStream(),
                                                 .local = !t.chip.has(Feature::multicast)}));
    if (copy.getCut()) {
      const SmallVector<int> order = map_order(access);
      const auto* down = llvm::find_if(order, [&](int i) { return range_axis(access.indices[i]) == rows; });
      for (SharedLayout part = box.shape; const int count : {8, 1}) {
        part.rows = count;
        inputs.push_back(tensor_map(t, access, rows, part, true));
      }
      inputs.push_back(t.index(access.limits[*down]));
      function = t.use(tma_load_below(rank, static_cast<int>(down - order.begin())), box.shape.rows);
    }
    llvm::append_range(inputs, box.corner);
    if (box.sharers) inputs.push_back(*box.sharers);
    t.call(function, inputs);
  };
  for_each_box(t, access, copy.getBuffer().getType(), static_cast<int>(copy.getRows()), copy.getMulticast(),
               load);
}

void lower_tma_store(ThreadCode& t, tile::StoreOp store) {
  const TensorAccess access = TensorAccess::of(store);
  const BoxedStore boxed = boxed_store(store, t.team).value_or(BoxedStore());
  const StoreBox& box = boxed.box;
  const Layout layout = layout_of(access.shape);
  const AxisLayout& rows = layout.at(boxed.rows);
  const AxisLayout& columns = layout.at(boxed.columns);
  const Value map = tensor_map(t, access, boxed.rows, box.staging);
  const Value buffer =
      t.once("store buffer", [&] { return t.variable("store_buffer", t.i32(), {}, t.value_of(0)); });
  const Int buffers = t.shared + static_cast<int>(store.getOffset().value_or(0)) +
                      t.warp_in_role() * (StoreBox::buffers * StoreBox::max_bytes);

  t.repeat(rows.registers() / box.row_registers, "box_row", [&](const Int& i) {
    t.repeat(columns.registers() / box.column_registers, "box", [&](const Int& j) {
      const Int staging = (buffers + t.integer(t.get(buffer))).named("staging");
      t.when(issues_stores(t), [&] { t.call(t.use(wait_for_stores, StoreBox::buffers - 1)); });
      t.call("__syncwarp");
      write_shared(t, store.getValue(), staging, box.staging,
                   {&rows, i * box.row_registers, box.row_registers},
                   {&columns, j * box.column_registers, box.column_registers});
      fence(t, sched::FenceKind::async_proxy);
      t.call("__syncwarp");
      t.when(issues_stores(t), [&] {
        SmallVector<Input> inputs{staging, map};
        llvm::append_range(
            inputs,
            corner(t, access,
                   {{rows.axis, t.warp_part(rows) + rows.register_part(i * box.row_registers)},
                    {columns.axis, t.warp_part(columns) + columns.register_part(j * box.column_registers)}}));
        t.call(tma_store(access.type().getRank(), store.getAtomic().has_value()), inputs);
      });
      t.set(buffer, {}, t.value_of(t.integer(t.get(buffer)) ^ StoreBox::max_bytes));
    });
  });
}

void finish_tma_stores(ThreadCode& t) {
  if (t.has_made("store buffer")) t.when(issues_stores(t), [&] { t.call(t.use(wait_for_stores, 0)); });
}

}  // namespace kiln::compiler
