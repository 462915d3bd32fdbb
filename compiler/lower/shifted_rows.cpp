// Rows that start at odd addresses, through a ring. `cp.async` brings the aligned 16-byte chunks that cover each
// row, so that many are in flight with no registers held, and the readers skip what comes before the row.
#include "compiler/lower/lowering.h"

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
  if (from >= (const char*)tensor && row >= 0 && row < rows - (Rows - period)) {
#pragma unroll
    for (int i = 0; i < Rows; i += period) copy_async16(to + i * RowBytes, from + stride * (i * sizeof(T)), size);
    return;
  }
#pragma unroll 1
  for (int i = 0; i < Rows; i += period, from += stride * 16) {
    const int end = (unsigned)(row + i) < rows ? size : 0;
    if (end == 0 || from >= (const char*)tensor) {
      copy_async16(to + i * RowBytes, from, end);
      continue;
    }
    // Nothing before the tensor may be read.
#pragma unroll 1
    for (int b = skip; b < 16; ++b) *(char*)__cvta_shared_to_generic(to + i * RowBytes + b) = b < end ? from[b] : 0;
  }
})"};

}  // namespace

void Lowering::lower_shifted_copy(sched::CopyOp copy) {
  const TensorAccess access = TensorAccess::of(copy);
  const sched::BufferType buffer = copy.getBuffer().getType();
  const SharedLayout layout = shared_layout_of(buffer);
  const auto along = [&](StringAttr axis) {
    return static_cast<int>(llvm::find_if(access.indices, [&](Value index) { return range_axis(index) == axis; }) -
                            access.indices.begin());
  };
  const int down = along(buffer.getRowAxis());
  const int across = along(buffer.getColumnAxis());
  const auto start = [&](int dimension) { return index(start_of(access.indices[dimension])); };
  Int inside = 1;
  for (int dimension = 0; dimension < std::ssize(access.indices); ++dimension) {
    if (dimension != down) inside = inside && within(start(dimension), index(access.limits[dimension]));
  }
  const Int length = min(index(access.limits[across]) - start(across), Int(layout.columns));
  const Int bytes = pick(inside, length * layout.element_bytes, 0).named("row_bytes");
  const auto corner = llvm::map_to_vector(access.indices, start_of);

  const int chunks = layout.row_bytes() / 16;
  const int jobs = chunks * 16 / layout.element_bytes;
  use(copy_async(16));
  const auto copy_job = [&](const Int& i) {
    const Int job = (thread_ + i * team_).named("job");
    when(jobs % team_ == 0 ? Int(1) : job < jobs, [&] {
      const Int row = (job / chunks).named("row");
      call(fmt::format("{}<{}, {}>", use(copy_chunks), layout.rows, layout.row_bytes()),
           {index(copy.getBuffer()) + job * 16, row_start(access.view, corner, down, row),
            stride(access.view, down), start(down) + row, index(access.limits[down]), bytes, job % chunks * 16,
            pointer(access.view)});
    });
  };
  repeat(static_cast<int>(llvm::divideCeil(jobs, team_)), "i", copy_job, 1);
}

Value Lowering::row_start(Value view, ValueRange corner, int down, const Int& row) {
  Int offset = 0;
  for (int dimension = 0; dimension < std::ssize(corner); ++dimension)
    offset = offset + (index(corner[dimension]) + (dimension == down ? row : Int(0))).widened() * stride(view, dimension);
  const Value tensor = pointer(view);
  return expression(tensor.getType(), "$0 + $1", {tensor, offset.value(builder, builder.getI64Type())});
}

void Lowering::lower_unshift(sched::UnshiftOp unshift) {
  const auto buffer = llvm::cast<sched::BufferType>(unshift.getSource().getType());
  const SharedLayout shared = shared_layout_of(buffer);
  const Type type = unshift.getType();
  const Layout layout = layout_of(type);
  const AxisLayout& rows = layout.at(buffer.getRowAxis().strref());
  const AxisLayout& columns = layout.at(buffer.getColumnAxis().strref());
  const Value array = new_array(type, parameter_name(unshift.getView()) + "_tile");
  repeat(rows.registers(), "i", [&](const Int& i) {
    const Int row = coordinate(rows, {{rows.axis, i}}).named("row");
    const Value source = row_start(unshift.getView(), unshift.getCorner(), static_cast<int>(unshift.getDimension()), row);
    const Int skip = integer(expression(builder.getI32Type(), "(int)((unsigned long long)($0) % 16)", source));
    const Int start = (index(unshift.getSource()) + row * shared.row_bytes() + skip).named("row_start");
    repeat(columns.registers(), "j", [&](const Int& j) {
      const Registers at{{rows.axis, i}, {columns.axis, j}};
      set(array, position(type, at),
          load_shared(element_of(type), start + coordinate(columns, at) * shared.element_bytes));
    });
  });
  arrays_[unshift] = array;
}

}  // namespace kiln::compiler
