#include "compiler/lower/shifted_rows.h"

#include "compiler/analysis/access.h"
#include "compiler/analysis/staging.h"
#include "compiler/lower/global_memory.h"
#include "compiler/lower/packed.h"
#include "compiler/lower/shared_memory.h"
#include "compiler/lower/vectors.h"

namespace kiln::compiler {
namespace {

const Wrapper copy_chunks{
    "copy_chunks",
    R"(// Copies one of the aligned chunks that cover `bytes` bytes from `start` on, the one at `offset`, and the same
// of later rows that are aligned alike. Zeros follow a row's end, and stand for a row that is not below `rows`.
template <int Rows, int RowBytes, class T>
__device__ __forceinline__ void copy_chunks(int to, const T* start, long long stride, int row, int rows, int bytes,
                                            int offset, const T* tensor) {
  constexpr int period = 16 / sizeof(T);
  const int skip = (unsigned long long)start % 16;
  const char* from = (const char*)start + (offset - skip);
  const int size = bytes > 0 ? min(max(skip + bytes - offset, 0), 16) : 0;
  if (from >= (const char*)tensor && row >= 0 && row < rows - Rows) {
#pragma unroll
    for (int i = 0; i < Rows; i += period) copy_async16(to + i * RowBytes, from + stride * (i * sizeof(T)), size);
    return;
  }
  // A chunk that may reach beyond either end of the tensor is read element by element.
  const int last_rows = size % 16 == 0 ? 0 : stride < period ? period : 1;
  const auto is_last = [&](int i) { return (unsigned)(rows - 1 - row - i) < last_rows; };
  const auto by_elements = [&](int i) {
    const T* const first = (const T*)from + stride * i;
    T chunk[period];
#pragma unroll
    for (int e = 0; e < period; ++e)
      chunk[e] = (unsigned)(row + i) < rows && first + e >= tensor && e * (int)sizeof(T) < size ? first[e] : T();
#pragma unroll
    for (int e = 0; e < period; ++e) ((T*)__cvta_shared_to_generic(to + i * RowBytes))[e] = chunk[e];
  };
  if (from < (const char*)tensor) {
#pragma unroll 1
    for (int i = 0; i < Rows; i += period) {
      const char* const chunk = from + stride * (i * sizeof(T));
      if (chunk < (const char*)tensor || is_last(i)) by_elements(i);
      else copy_async16(to + i * RowBytes, chunk, (unsigned)(row + i) < rows ? size : 0);
    }
    return;
  }
#pragma unroll
  for (int i = 0; i < Rows; i += period) {
    if (!is_last(i))
      copy_async16(to + i * RowBytes, from + stride * (i * sizeof(T)), (unsigned)(row + i) < rows ? size : 0);
  }
  if (const int i = (rows - 1 - row) & -period; (unsigned)i < Rows && is_last(i)) by_elements(i);
})"};

const Wrapper store_rows{
    "store_rows",
    R"(// A warp writes `bytes` bytes of each shifted row to global memory, unless the row is not below `rows`.
template <int Rows, int RowBytes, class T>
__device__ __forceinline__ void store_rows(int from, T* start, long long stride, int row, int rows, int bytes, int lane) {
  constexpr int chunks = RowBytes / 16 - 1, period = 16 / sizeof(T);
  const char* const staged = (const char*)__cvta_shared_to_generic(from);
#pragma unroll 4
  for (int job = lane; job < Rows * chunks; job += 32) {
    const int i = job / chunks, at = job % chunks * 16;
    char* const to = (char*)(start + i * stride);
    const int skip = (unsigned long long)to % 16;
    if ((unsigned)(row + i) < rows && at >= skip && at + 16 <= skip + bytes)
      *(int4*)(to + (at - skip)) = *(const int4*)(staged + i * RowBytes + at);
  }
  // What lies before the first whole chunk of a row, and after the last.
#pragma unroll 4
  for (int job = lane; job < Rows * 2 * period; job += 32) {
    const int i = job / (2 * period);
    char* const to = (char*)(start + i * stride);
    const int skip = (unsigned long long)to % 16;
    const bool head = job / period % 2 == 0;
    const int at = (head ? 0 : max(skip + bytes, skip + 15) / 16 * 16) + job % period * (int)sizeof(T);
    if ((unsigned)(row + i) < rows && (skip > 0 || !head) && at >= skip && at < skip + bytes)
      *(T*)(to + (at - skip)) = *(const T*)(staged + i * RowBytes + at);
  }
})"};

/// What lies inside the tensor of `columns` of an access's columns, from `column` on.
struct RowSpan {
  int dimension = 0;  ///< Along which the rows follow each other.
  Int first;
  Int limit;
  Int bytes;
};

int dimension_along(const TensorAccess& access, StringRef axis) {
  const auto runs_along = [&](Value index) { return range_axis(index) && range_axis(index) == axis; };
  return static_cast<int>(llvm::find_if(access.indices, runs_along) - access.indices.begin());
}

/// The address of the element that lies `row` below `corner` in the dimension `down`.
Value row_start(ThreadCode& t, Value view, ValueRange corner, int down, const Int& row) {
  Int offset = 0;
  for (int dimension = 0; dimension < std::ssize(corner); ++dimension)
    offset = offset + (t.index(corner[dimension]) + (dimension == down ? row : Int(0))).widened() *
                          t.stride(view, dimension);
  const Value tensor = t.pointer(view);
  return t.offset(tensor, offset.value(t.builder, t.builder.getI64Type()));
}

Int skip_of(ThreadCode& t, Value pointer, int unit = 1) {
  const std::string low_bits = unit == 1 ? "% 16" : fmt::format("& {}", 16 - unit);
  return t.integer(t.expression(t.i32(), "(int)((unsigned long long)($0) " + low_bits + ")", pointer));
}

RowSpan span_of(ThreadCode& t, const TensorAccess& access, StringRef rows, const Int& column, int columns) {
  const int down = dimension_along(access, rows);
  const int across = access.type().getDense();
  const auto start = [&](int dimension) { return t.index(start_of(access.indices[dimension])); };
  Int inside = 1;
  for (int dimension = 0; dimension < std::ssize(access.indices); ++dimension) {
    if (dimension != down) inside = inside && within(start(dimension), t.index(access.limits[dimension]));
  }
  const Int length = max(min(t.index(access.limits[across]) - start(across) - column, Int(columns)), Int(0));
  return {down, start(down), t.index(access.limits[down]),
          pick(inside, length * element_bytes(access.type()), 0).named("row_bytes")};
}

}  // namespace

void lower_staged_store(ThreadCode& t, tile::StoreOp store) {
  const TensorAccess access = TensorAccess::of(store);
  const BoxedStore boxed = boxed_store(store, t.team).value_or(BoxedStore());
  const StoreBox& box = boxed.box;
  const Layout layout = layout_of(access.shape);
  const AxisLayout& rows = layout.at(boxed.rows);
  const AxisLayout& columns = layout.at(boxed.columns);
  const int bytes = box.staging.element_bytes;
  const int run = runs_of(access, false).run;
  const auto corner = llvm::map_to_vector(access.indices, start_of);
  const Int staging =
      (t.shared + static_cast<int>(store.getOffset().value_or(0)) + t.warp_in_role() * StoreBox::staged_bytes)
          .named("staging");
  t.repeat(rows.registers() / box.row_registers, "box_row", [&](const Int& i) {
    t.repeat(columns.registers() / box.column_registers, "box", [&](const Int& j) {
      const Int top = t.warp_part(rows) + rows.register_part(i * box.row_registers);
      const Int left = t.warp_part(columns) + columns.register_part(j * box.column_registers);
      const RowSpan span = span_of(t, access, boxed.rows, left, box.staging.columns);
      const auto start_at = [&](const Int& row) {
        const Value start = row_start(t, access.view, corner, span.dimension, row);
        return t.offset(start, left);
      };
      t.call("__syncwarp");
      t.repeat(box.row_registers, "r", [&](const Int& r) {
        const Int row = t.coordinate(rows, {{rows.axis, i * box.row_registers + r}}).named("row");
        const Int own = t.thread_part(columns) - t.warp_part(columns);
        // Only the rows inside the tensor are aligned to a run: the stride after a single row may be
        // anything.
        const Int skip = skip_of(t, start_at(row), run > 1 ? run * bytes : 1);
        const Int to =
            (staging + (row - top) * box.staging.row_bytes() + skip + own * bytes).named("staged_row");
        t.repeat(box.column_registers / run, "c", [&](const Int& c) {
          const Registers at{{rows.axis, i * box.row_registers + r},
                             {columns.axis, j * box.column_registers + c * run}};
          store_shared(t, to + columns.register_part(c * run) * bytes,
                       vector(t, store.getValue(), at, {columns.axis, run}));
        });
      });
      t.call("__syncwarp");
      t.call(t.use(store_rows, box.staging.rows, box.staging.row_bytes()),
             {staging, start_at(top), t.stride(access.view, span.dimension), span.first + top, span.limit,
              span.bytes, t.lane()});
    });
  });
}

void lower_shifted_copy(ThreadCode& t, sched::CopyOp copy) {
  const TensorAccess access = TensorAccess::of(copy);
  const sched::BufferType buffer = copy.getBuffer().getType();
  const SharedLayout layout = shared_layout_of(buffer);
  const RowSpan span = span_of(t, access, buffer.getRowAxis(), 0, layout.columns);
  const auto corner = llvm::map_to_vector(access.indices, start_of);

  const int chunks = layout.row_bytes() / 16;
  const int jobs = chunks * 16 / layout.element_bytes;
  t.use(copy_async(16));
  const auto copy_job = [&](const Int& i) {
    const Int job = (t.thread + i * t.team).named("job");
    t.when(jobs % t.team == 0 ? Int(1) : job < jobs, [&] {
      const Int row = (job / chunks).named("row");
      t.call(t.use(copy_chunks, layout.rows, layout.row_bytes()),
             {t.index(copy.getBuffer()) + job * 16, row_start(t, access.view, corner, span.dimension, row),
              t.stride(access.view, span.dimension), span.first + row, span.limit, span.bytes,
              job % chunks * 16, t.pointer(access.view)});
    });
  };
  t.repeat(static_cast<int>(llvm::divideCeil(jobs, t.team)), "i", copy_job, 1);
}

void lower(ThreadCode& t, sched::UnshiftOp unshift) {
  const auto buffer = buffer_of(unshift.getSource());
  const SharedLayout shared = shared_layout_of(buffer);
  const Type type = unshift.getType();
  const Layout layout = layout_of(type);
  const AxisLayout& rows = layout.at(buffer.getRowAxis().strref());
  const AxisLayout& columns = layout.at(buffer.getColumnAxis().strref());
  const Value array = t.new_array(type, parameter_name(unshift.getView()) + "_tile");
  t.repeat(rows.registers(), "i", [&](const Int& i) {
    const Int row = t.coordinate(rows, {{rows.axis, i}}).named("row");
    const Value source =
        row_start(t, unshift.getView(), unshift.getCorner(), static_cast<int>(unshift.getDimension()), row);
    const Int start =
        (t.index(unshift.getSource()) + row * shared.row_bytes() + skip_of(t, source)).named("row_start");
    t.repeat(columns.registers(), "j", [&](const Int& j) {
      const Registers at{{rows.axis, i}, {columns.axis, j}};
      t.set(array, position(type, at),
            load_shared(t, element_of(type), start + t.coordinate(columns, at) * shared.element_bytes));
    });
  });
  t.arrays[unshift] = array;
}

}  // namespace kiln::compiler
