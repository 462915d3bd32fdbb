#include "compiler/lower/global_memory.h"

#include <numeric>

#include "compiler/analysis/scalars.h"
#include "compiler/dialect/launch.h"
#include "compiler/lower/atomics.h"
#include "compiler/lower/exchange.h"
#include "compiler/lower/math.h"
#include "compiler/lower/packed.h"
#include "compiler/lower/tiles.h"
#include "compiler/lower/vectors.h"

namespace kiln::compiler {
namespace {

const Wrapper load_one{"load_one", R"(template <class T, class Fill>
__device__ __forceinline__ T load_one(const T* from, bool inside, Fill fill) {
  return inside ? *from : (T)fill;
})"};

const Wrapper load_whole{
    "load_whole",
    R"(// Behind a branch, the words would be taken apart, and so awaited, before the next load starts.
template <int N, class T, class Fill>
__device__ __forceinline__ Vector<T, N> load_whole(const T* from, bool inside, Fill fill) {
  Vector<T, N> v = {};
#pragma unroll
  for (int i = 0; i < N; ++i) v.put(i, (T)fill);
  if constexpr (sizeof(v) == 16)
    asm volatile("{ .reg .pred p; setp.ne.s32 p, %5, 0; @p ld.global.v4.b32 {%0, %1, %2, %3}, [%4]; }"
                 : "+r"(v.word[0]), "+r"(v.word[1]), "+r"(v.word[2]), "+r"(v.word[3])
                 : "l"(from), "r"((int)inside) : "memory");
  else if constexpr (sizeof(v) == 8)
    asm volatile("{ .reg .pred p; setp.ne.s32 p, %3, 0; @p ld.global.v2.b32 {%0, %1}, [%2]; }"
                 : "+r"(v.word[0]), "+r"(v.word[1]) : "l"(from), "r"((int)inside) : "memory");
  else if constexpr (sizeof(v) == 4)
    asm volatile("{ .reg .pred p; setp.ne.s32 p, %2, 0; @p ld.global.b32 %0, [%1]; }"
                 : "+r"(v.word[0]) : "l"(from), "r"((int)inside) : "memory");
  else if (inside)
    v = *(const Vector<T, N>*)from;
  return v;
})"};

const Wrapper load_once{"load_once", R"(// 16 bytes that the caches need not keep.
template <int N, class T, class Fill>
__device__ __forceinline__ Vector<T, N> load_once(const T* from, bool inside, Fill fill) {
  Vector<T, N> v = {};
#pragma unroll
  for (int i = 0; i < N; ++i) v.put(i, (T)fill);
  asm volatile("{ .reg .pred p; setp.ne.s32 p, %5, 0; @p ld.global.cs.v4.b32 {%0, %1, %2, %3}, [%4]; }"
               : "+r"(v.word[0]), "+r"(v.word[1]), "+r"(v.word[2]), "+r"(v.word[3])
               : "l"(from), "r"((int)inside) : "memory");
  return v;
})"};

const Wrapper load_low{"load_low",
                       R"(// One element, at the bottom of a word that nothing touches until it is used.
template <class T, class Fill>
__device__ __forceinline__ Vector<T, 4 / sizeof(T)> load_low(const T* from, bool inside, Fill fill) {
  Vector<T, 4 / sizeof(T)> v = {};
  v.put(0, (T)fill);
  if constexpr (sizeof(T) == 2)
    asm volatile("{ .reg .pred p; setp.ne.s32 p, %2, 0; @p ld.global.u16 %0, [%1]; }"
                 : "+r"(v.word[0]) : "l"(from), "r"((int)inside) : "memory");
  else
    asm volatile("{ .reg .pred p; setp.ne.s32 p, %2, 0; @p ld.global.u8 %0, [%1]; }"
                 : "+r"(v.word[0]) : "l"(from), "r"((int)inside) : "memory");
  return v;
})"};

const Wrapper load_part{"load_part", R"(// Only the first `count` elements exist.
template <int N, class T, class Fill>
__device__ __forceinline__ Vector<T, N> load_part(const T* from, int count, Fill fill) {
  if (count >= N) return *(const Vector<T, N>*)from;
  Vector<T, N> v = {};
#pragma unroll
  for (int i = 0; i < N; ++i) v.put(i, i < count ? from[i] : (T)fill);
  return v;
})"};

const Wrapper load_unaligned{
    "load_unaligned",
    R"(// Reads the first `count` 16-bit elements as aligned words, and shifts them into place. No branch, so that
// the loads of several calls are in flight together.
template <int N, class T>
__device__ __forceinline__ Vector<T, N> load_unaligned(const T* from, int count) {
  const int odd = (unsigned long long)from / 2 % 2;
  const int end = count > 0 ? min(count, N) + odd : 0;
  from -= odd;
  unsigned word[N / 2 + 1];
#pragma unroll
  for (int i = 0; i <= N / 2; ++i) {
    const bool low = 2 * i < end && (i > 0 || !odd), high = 2 * i + 1 < end;
    unsigned both = 0, half = 0;
    if (i < N / 2 && low && high) both = ((const unsigned*)from)[i];
    if (low != high) half = from[2 * i + (i == 0 ? odd : 0)];
    word[i] = both | (i == 0 ? half << 16 * odd : half);
  }
  Vector<T, N> v;
#pragma unroll
  for (int i = 0; i < N / 2; ++i) v.word[i] = __funnelshift_r(word[i], word[i + 1], 16 * odd);
  return v;
})"};

const Wrapper load_around{
    "load_around",
    R"(// Reads the two aligned vectors that hold the first `count` 16-bit elements, and shifts those into place.
template <int N, class T>
__device__ __forceinline__ Vector<T, N> load_around(const T* from, int count) {
  const int skip = (unsigned long long)from / 2 % 8;
  const int end = count > 0 ? skip + min(count, 8) : 0;
  unsigned word[8] = {};
  // No branch, so that the loads of several calls are in flight together.
#pragma unroll
  for (int i = 0; i < 8; i += 4)
    asm volatile("{ .reg .pred p; setp.gt.s32 p, %5, %6; @p ld.global.L2::256B.v4.b32 {%0, %1, %2, %3}, [%4]; }"
                 : "+r"(word[i]), "+r"(word[i + 1]), "+r"(word[i + 2]), "+r"(word[i + 3])
                 : "l"(from - skip + 2 * i), "r"(end), "r"(2 * i));
#pragma unroll
  for (int i = 0; i < 6; ++i) word[i] = skip & 4 ? word[i + 2] : word[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) word[i] = skip & 2 ? word[i + 1] : word[i];
  const int bits = 16 * min(count, 8);
  Vector<T, N> v;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    v.word[i] = __funnelshift_r(word[i], word[i + 1], 16 * skip) & __funnelshift_lc(~0u, 0, max(bits - 32 * i, 0));
  return v;
})"};

const Wrapper store_part{"store_part", R"(// Only the first `count` elements exist.
template <class T, int N>
__device__ __forceinline__ void store_part(T* to, Vector<T, N> v, int count) {
  if (count >= N) {
    *(Vector<T, N>*)to = v;
    return;
  }
#pragma unroll
  for (int i = 0; i < N - 1; ++i)
    if (i < count) to[i] = v.at(i);
})"};

const Wrapper vector_of{"vector_of", R"(template <class T, class... Elements>
__device__ __forceinline__ Vector<T, sizeof...(Elements)> vector_of(Elements... elements) {
  Vector<T, sizeof...(Elements)> v = {};
  int i = 0;
  (v.put(i++, (T)elements), ...);
  return v;
})"};

const Wrapper store_traded{
    "store_traded",
    R"(// Four lanes hold 16 bytes of a row in `first`, and the next 16 in `second`. Neighbours trade a word, so that
// one request writes the whole sector.
template <class T>
__device__ __forceinline__ void store_traded(T* to, int first, int second, bool first_inside, bool second_inside) {
  const bool odd = threadIdx.x % 2;
  const int given = __shfl_xor_sync(0xffffffff, odd ? first : second, 1);
  if (odd ? second_inside : first_inside) *(int2*)(to + odd * 6) = odd ? make_int2(given, second) : make_int2(first, given);
})"};

// It must not branch. ptxas 13.0 can merge the branches of neighbouring calls so that the warp stays divided,
// and a later wgmma then faults.
const Wrapper prefetch_to_l2{
    "prefetch_to_l2",
    R"(// A prefetch is not coalesced, so of a row's runs of `Bytes` only the first, and one in 64 bytes, ask.
template <int Bytes>
__device__ __forceinline__ void prefetch_to_l2(const void* from, bool inside, bool first) {
  const int asks = inside & (first | ((unsigned long long)from % 64 < Bytes));
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p prefetch.global.L2 [%0]; }" ::"l"(from), "r"(asks));
})"};

/// Whether the tile lies as an accumulator of 16-bit elements does, in pairs of 8 columns.
bool fills_half_sectors(const TensorAccess& access) {
  if (!access.dense_axis() || element_bytes(access.type()) != 2 || !access.whole_vectors(8)) return false;
  const Layout layout = layout_of(access.shape);
  const std::vector<Digit>& digits = layout.at(access.dense_axis().strref()).digits;
  return digits.size() > 2 && digits[0] == Digit{2} && digits[1] == Digit{4, 1} && digits[2].in_registers() &&
         digits[2].size % 2 == 0;
}

void lower_atomic(ThreadCode& t, tile::StoreOp store, MathFunction function) {
  const TensorAccess access = TensorAccess::of(store);
  const Layout layout = layout_of(access.shape);
  const DType dtype = dtype_of(access.type());
  const Value old = store.getOld();
  const bool in_vectors = function == MathFunction::add && !old && adds_vectors(t, dtype);
  const Runs runs = in_vectors ? runs_of(access, false) : Runs();
  const Value array = old ? t.new_array(old.getType(), "old") : Value();
  const auto update = [&](const Registers& at) {
    const Value packed = vector(t, store.getValue(), at, runs);
    const GlobalAddress to = address(t, access, at, runs.run);
    if (!access.whole_vectors(runs.run * element_bytes(access.type())))
      return add_vector(t, dtype, runs.run, to.pointer, packed, to.count);
    t.when(to.inside, [&] {
      if (runs.run > 1) return add_vector(t, dtype, runs.run, to.pointer, packed, runs.run);
      const Value expected = store.getExpected() ? element(t, store.getExpected(), at) : Value();
      const Value found = update_atomically(t, function, to.pointer, packed, expected);
      if (old) t.set(array, position(old.getType(), at), found);
    });
  };
  const auto clear = [&](const Registers& at) {
    t.set(array, position(old.getType(), at), convert(t, t.value_of(0), element_of(old.getType())));
  };
  if (old) t.for_each(layout, clear);
  t.when(t.is_owner(layout), [&] { t.for_each(layout, update, runs); });
  if (!old) return;
  t.bind(old, array);
  if (layout.owners() == t.team) return;
  share(t, old);
  collect_shared(t, old.getType(), array);
  t.bind(old, array);
}

}  // namespace

GlobalAddress address(ThreadCode& t, const TensorAccess& access, const Registers& at, int length,
                      ArrayRef<Int> shifts) {
  Int offset = 0;
  GlobalAddress result{.inside = 1};
  for (const auto& [dimension, indices, limits] : llvm::enumerate(access.indices, access.limits)) {
    const Int position = t.integer(element(t, indices, at)) + (shifts.empty() ? Int(0) : shifts[dimension]);
    const Int limit = t.index(limits);
    offset = offset + position.widened() * t.stride(access.view, static_cast<int>(dimension));
    result.inside = result.inside && within(position, limit);
    if (length > 1 && std::cmp_equal(dimension, access.type().getDense())) result.count = limit - position;
  }
  const Value base = t.pointer(access.view);
  result.pointer = t.offset(base, offset.value(t.builder, t.builder.getI64Type()));
  result.count = pick(result.inside, result.count, 0);
  return result;
}

Runs runs_of(const TensorAccess& access, bool loading) {
  const StringAttr dense = access.dense_axis();
  const int bytes = element_bytes(access.type());
  if (!dense || bytes > 4) return {};
  const int held = layout_of(access.shape).at(dense.strref()).vector();
  const int aligned = std::gcd(held, access.row_alignment() / bytes);
  if (aligned * bytes >= 4) return {dense.str(), aligned};
  // A vector must not start before the tensor and end inside it.
  const bool shiftable = loading && bytes == 2 && held % 8 == 0 && access.row_start_divisor() >= 8;
  return {dense.str(), shiftable ? 8 : 1};
}

Value last_element(ThreadCode& t, const TensorAccess& access) {
  Int offset = 0;
  for (const auto& [dimension, limit] : llvm::enumerate(access.limits))
    offset = offset + (t.index(limit) - 1).widened() * t.stride(access.view, static_cast<int>(dimension));
  const Value base = t.pointer(access.view);
  return named(t.offset(base, offset.value(t.builder, t.builder.getI64Type())), "last");
}

Value load_aligned(ThreadCode& t, const TensorAccess& access, const GlobalAddress& from, Value fill,
                   int length) {
  const Type type = vector_type(t, access.type().getElement(), length);
  if (!access.ends_with_vector(length * element_bytes(access.type())))
    return t.call(t.use(load_part, length), {from.pointer, from.count, t.scalar(fill)}, type);
  return t.call(length == 1 ? t.use(load_one) : t.use(load_whole, length),
                {from.pointer, t.truth(from.inside), t.scalar(fill)}, type);
}

Value load_in_words(ThreadCode& t, const TensorAccess& access, Value fill, const Registers& at, int length) {
  const GlobalAddress from = address(t, access, at, length);
  if (length > 1) return load_aligned(t, access, from, fill, length);
  const Type type = vector_type(t, access.type().getElement(), 4 / element_bytes(access.type()));
  return t.call(t.use(load_low), {from.pointer, t.truth(from.inside), t.scalar(fill)}, type);
}

Value load_run(ThreadCode& t, const TensorAccess& access, Value fill, const Registers& at, int length,
               bool surrounded) {
  const GlobalAddress from = address(t, access, at, length);
  if (length == 1 || length * element_bytes(access.type()) <= access.row_alignment())
    return load_aligned(t, access, from, fill, length);
  const Type type = vector_type(t, access.type().getElement(), length);
  return t.call(t.use(surrounded ? load_around : load_unaligned, length), {from.pointer, from.count}, type);
}

void by_surroundings(ThreadCode& t, const TensorAccess& access, int length,
                     llvm::function_ref<void(bool)> body) {
  const auto* rows = llvm::find_if(access.indices, [&](Value index) {
    return range_axis(index) && range_axis(index) != access.dense_axis();
  });
  const bool shifts = length > 1 && length * element_bytes(access.type()) > access.row_alignment();
  if (!shifts || rows == access.indices.end() || access.type().getWritable()) return body(false);
  // Rows that lie end to end surround each other, except for the first and the last.
  const auto dimension = static_cast<int>(rows - access.indices.begin());
  const Int first = t.index(start_of(*rows));
  const Int width = t.index(access.limits[access.type().getDense()]);
  const Int last = t.index(access.limits[dimension]) - element_count(t.kernel, rows->getType());
  t.when(
      t.stride(access.view, dimension) == width.widened() && width > 7 && first > 0 && first < last,
      [&] { body(true); }, [&] { body(false); });
}

void lower(ThreadCode& t, tile::LoadOp load) {
  const TensorAccess access = TensorAccess::of(load);
  const std::string name = parameter_name(load.getView());
  if (!is_tile(load)) {
    t.scalars[load] = named(load_run(t, access, load.getFill(), {}, 1), name + "_value");
    return;
  }
  Runs aligned = runs_of(access, false);
  // To take a word apart is to wait for it, which must not come before the wait for earlier kernels. And
  // bytes become floats straight from their words.
  const DType dtype = dtype_of(load.getType());
  if (aligned.run > 1 ? load.getEarly() || dtype == int8 || dtype == uint8
                      : load.getEarly() && size_of(dtype) < 4) {
    if (aligned.axis.empty()) aligned.axis = axes_of(load.getType()).back().str();
    const bool streams = t.phase.getStream() && load.getEarly() && axes_of(load.getType()).size() > 1 &&
                         aligned.run * size_of(dtype) == 16 && access.ends_with_vector(16);
    return keep_packed(t, load, name + "_vectors", aligned, 1, [&](const Registers& at) {
      if (streams) {
        const GlobalAddress from = address(t, access, at, aligned.run);
        return t.call(t.use(load_once, aligned.run),
                      {from.pointer, t.truth(from.inside), t.scalar(load.getFill())},
                      vector_type(t, access.type().getElement(), aligned.run));
      }
      return load_in_words(t, access, load.getFill(), at, aligned.run);
    });
  }
  const Runs runs = runs_of(access, number_of(load.getFill()) == 0.0);
  const Value array = t.new_array(load.getType(), name + "_tile");
  by_surroundings(t, access, runs.run, [&](bool surrounded) {
    const auto read = [&](const Registers& at) {
      unpack(t, array, load.getType(), at, runs,
             load_run(t, access, load.getFill(), at, runs.run, surrounded));
    };
    t.for_each(layout_of(load.getType()), read, runs);
  });
  t.arrays[load] = array;
}

void lower_store(ThreadCode& t, tile::StoreOp store) {
  if (const auto function = store.getAtomic()) return lower_atomic(t, store, *function);
  const TensorAccess access = TensorAccess::of(store);
  const Layout layout = layout_of(access.shape);
  const Runs runs = runs_of(access, false);
  const auto write = [&](const Registers& at) {
    const Value packed = vector(t, store.getValue(), at, runs);
    const GlobalAddress to = address(t, access, at, runs.run);
    if (!access.whole_vectors(runs.run * element_bytes(access.type())))
      return t.call(store_part, {to.pointer, packed, to.count});
    t.when(to.inside, [&] { store_vector(t, to.pointer, packed); });
  };
  // Threads that hold copies have read an element too, and its owner may be about to overwrite it in place.
  const auto overwrites = [&](const std::pair<int, int>& pair) {
    return store.getView() == t.kernel.getBody()->getArgument(pair.first);
  };
  const bool in_place = llvm::any_of(launch_of(t.kernel).in_place, overwrites);
  if (layout.owners() != t.team && in_place) t.team_barrier();
  if (in_place || layout.owners() != t.team || !fills_half_sectors(access))
    return t.when(t.is_owner(layout), [&] { t.for_each(layout, write, runs); });
  const auto trade = [&](const Registers& at) {
    const Registers next = shifted(at, runs.axis, 2);
    const GlobalAddress to = address(t, access, at, 1);
    t.call(store_traded, {to.pointer, named(word(t, store.getValue(), at, runs.axis), "word"),
                          named(word(t, store.getValue(), next, runs.axis), "word"), t.truth(to.inside),
                          t.truth(address(t, access, next, 1).inside)});
  };
  t.for_each(layout, trade, {runs.axis, 4});
}

void lower_interleaving(ThreadCode& t, const Interleaving& group) {
  const TensorAccess& access = group.access;
  const Layout layout = layout_of(access.shape);
  const Runs runs{group.axis.str(), layout.at(group.axis.strref()).vector()};
  const int step = static_cast<int>(group.stores.size());
  const int length = std::gcd(group.alignment / element_bytes(access.type()), step * runs.run);
  if (length == 1 || length * element_bytes(access.type()) < 4) {
    for (const tile::StoreOp store : group.stores) lower_store(t, store);
    return;
  }
  const Type type = vector_type(t, access.type().getElement(), length);
  const auto write = [&](const Registers& at) {
    const Int kept =
        group.end ? max(min(t.index(group.end) - t.integer(element(t, group.coordinates, at)), Int(runs.run)),
                        Int(0)) *
                        step
                  : Int(runs.run) * step;
    for (int first = 0; first < step * runs.run; first += length) {
      SmallVector<Input> elements;
      for (int i = first; i < first + length; ++i)
        elements.push_back(
            element(t, tile::StoreOp(group.stores[i % step]).getValue(), shifted(at, runs.axis, i / step)));
      SmallVector<Int> shifts(access.indices.size());
      shifts[access.type().getDense()] = first;
      const GlobalAddress to = address(t, access, at, length, shifts);
      t.call(store_part,
             {to.pointer, t.apply(type, t.use(vector_of, c_name(access.type().getElement())), elements),
              min(to.count, kept.named("kept") - first)});
    }
  };
  t.when(t.is_owner(layout), [&] { t.for_each(layout, write, runs); });
}

void lower_prefetch(ThreadCode& t, sched::PrefetchOp prefetch) {
  const TensorAccess access = TensorAccess::of(prefetch);
  const Layout layout = layout_of(access.shape);
  const StringAttr dense = access.dense_axis();
  const int bytes = element_bytes(access.type());
  Runs runs;
  if (dense) runs = {dense.str(), std::gcd(layout.at(dense.strref()).vector(), 64 / bytes)};
  const auto ask = [&](const Registers& at) {
    const GlobalAddress from = address(t, access, at, 1);
    const Int first = dense ? t.coordinate(layout.at(dense.strref()), at) == 0 : Int(1);
    t.call(t.use(prefetch_to_l2, runs.run * bytes), {from.pointer, t.truth(from.inside), t.truth(first)});
  };
  t.when(t.is_owner(layout), [&] { t.for_each(layout, ask, runs); });
}

}  // namespace kiln::compiler
