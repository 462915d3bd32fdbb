// Loads and stores between global memory and registers, in vectors of up to 16 bytes.
#include <numeric>

#include "compiler/analysis/scalars.h"
#include "compiler/dialect/launch.h"
#include "compiler/lower/lowering.h"

namespace kiln::compiler {
namespace {

const Wrapper vector_struct{"Vector", R"(template <class T, int N>
struct __align__(N * sizeof(T)) Vector {
  int word[N * sizeof(T) / 4];
  __device__ __forceinline__ T at(int i) const {
    const unsigned bits = (unsigned)word[i * sizeof(T) / 4] >> i * sizeof(T) % 4 * 8;
    T x;
    memcpy(&x, &bits, sizeof(T));
    return x;
  }
  __device__ __forceinline__ void put(int i, T x) {
    unsigned bits = 0;
    memcpy(&bits, &x, sizeof(T));
    word[i * sizeof(T) / 4] |= bits << i * sizeof(T) % 4 * 8;
  }
};)"};

const Wrapper load_one{"load_one", R"(template <class T, class Fill>
__device__ __forceinline__ T load_one(const T* from, bool inside, Fill fill) {
  return inside ? *from : (T)fill;
})"};

const Wrapper load_whole{"load_whole", R"(template <int N, class T, class Fill>
__device__ __forceinline__ Vector<T, N> load_whole(const T* from, bool inside, Fill fill) {
  Vector<T, N> v = {};
#pragma unroll
  for (int i = 0; i < N; ++i) v.put(i, (T)fill);
  if (inside) v = *(const Vector<T, N>*)from;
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

const Wrapper store_whole{"store_whole", R"(template <class T>
__device__ __forceinline__ void store_whole(void* to, T value) {
  *(T*)to = value;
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

const Wrapper read_as{"read_as", R"(template <class T>
__device__ __forceinline__ T read_as(const void* from) {
  return *(const T*)from;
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

const Wrapper prefetch_to_l2{
    "prefetch_to_l2",
    R"(// A prefetch is not coalesced, so of a row's runs of `Bytes` only the first, and one in 64 bytes, ask.
template <int Bytes>
__device__ __forceinline__ void prefetch_to_l2(const void* from, bool inside, bool first) {
  if (inside && (first || (unsigned long long)from % 64 < Bytes)) asm volatile("prefetch.global.L2 [%0];" ::"l"(from));
})"};

/// Whether the tile lies as an accumulator of 16-bit elements does, in pairs of 8 columns.
bool fills_half_sectors(const TensorAccess& access) {
  if (!access.dense_axis() || element_bytes(access.type()) != 2 || !access.whole_vectors(8)) return false;
  const Layout layout = layout_of(access.shape);
  const std::vector<Digit>& digits = layout.at(access.dense_axis().strref()).digits;
  return digits.size() > 2 && digits[0] == Digit{2} && digits[1] == Digit{4, 1} && digits[2].in_registers() &&
         digits[2].size % 2 == 0;
}

std::string spelling_of(Type type) {
  auto opaque = dyn_cast<thread::OpaqueType>(type);
  return opaque ? opaque.getSpelling().str() : std::string(c_name(type));
}

}  // namespace

Type Lowering::vector_type(Type element, int length) {
  return length == 1 ? element
                     : c_type(fmt::format("{}<{}, {}>", use(vector_struct), c_name(element), length));
}

Value Lowering::vector(Value tile, const Registers& at, const Runs& runs) {
  if (runs.run == 1) return element(tile, at);
  const Type type = vector_type(element_of(tile.getType()), runs.run);
  SmallVector<Input> words;
  std::vector<std::string> places;
  for (int i = 0; i < runs.run; i += 4 / element_bytes(tile.getType())) {
    places.push_back(fmt::format("${}", words.size()));
    words.push_back(named(word(tile, shifted(at, runs.axis, i), runs.axis), "word"));
  }
  return expression(type, fmt::format("{}{{{{{}}}}}", spelling_of(type), fmt::join(places, ", ")), words);
}

void Lowering::unpack(Value array, Type type, const Registers& at, const Runs& runs, Value packed) {
  if (runs.run == 1) return set(array, position(type, at), packed);
  repeat(runs.run, "e", [&](const Int& e) {
    set(array, position(type, shifted(at, runs.axis, e)),
        expression(element_of(type), "$0.at($1)", {named(packed, "run"), e}));
  });
}

Value Lowering::load_vector(Value pointer, Type element, int length) {
  const Type type = vector_type(element, length);
  return call(fmt::format("{}<{}>", use(read_as), spelling_of(type)), pointer, type);
}

void Lowering::store_vector(Value pointer, Value packed) {
  if (isa<thread::OpaqueType>(packed.getType())) return call(store_whole, {pointer, packed});
  // C++ widens a narrow value to int in `c ? x : 0`, so the width of the store cannot be left to deduction.
  call(fmt::format("{}<{}>", use(store_whole), c_name(packed.getType())), {pointer, packed});
}

Runs Lowering::runs_of(const TensorAccess& access, bool loading) {
  const StringAttr dense = access.dense_axis();
  const int bytes = element_bytes(access.type());
  if (!dense || bytes > 4) return {};
  const int held = layout_of(access.shape).at(dense.strref()).vector();
  const int aligned = std::gcd(held, access.row_alignment() / bytes);
  if (aligned * bytes >= 4) return {dense.str(), aligned};
  // A vector must not start before the tensor and end inside it.
  const bool shiftable = loading && bytes == 2 && held % 8 == 0 &&
                         known_divisor(start_of(access.indices[access.type().getDense()])) >= 8;
  return {dense.str(), shiftable ? 8 : 1};
}

Value Lowering::last_element(const TensorAccess& access) {
  Int offset = 0;
  for (const auto& [dimension, limit] : llvm::enumerate(access.limits))
    offset = offset + (index(limit) - 1).widened() * stride(access.view, static_cast<int>(dimension));
  const Value base = pointer(access.view);
  return named(expression(base.getType(), "$0 + $1", {base, offset.value(builder, builder.getI64Type())}),
               "last");
}

Lowering::Address Lowering::address(const TensorAccess& access, const Registers& at, int length) {
  Int offset = 0;
  Address result{.inside = 1};
  for (const auto& [dimension, indices, limits] : llvm::enumerate(access.indices, access.limits)) {
    const Int position = integer(element(indices, at));
    const Int limit = index(limits);
    offset = offset + position.widened() * stride(access.view, static_cast<int>(dimension));
    result.inside = result.inside && within(position, limit);
    if (length > 1 && std::cmp_equal(dimension, access.type().getDense())) result.count = limit - position;
  }
  const Value base = pointer(access.view);
  result.pointer = expression(base.getType(), "$0 + $1", {base, offset.value(builder, builder.getI64Type())});
  result.count = pick(result.inside, result.count, 0);
  return result;
}

void Lowering::by_surroundings(const TensorAccess& access, int length, llvm::function_ref<void(bool)> body) {
  const auto* rows = llvm::find_if(access.indices, [&](Value index) {
    return range_axis(index) && range_axis(index) != access.dense_axis();
  });
  const bool shifts = length > 1 && length * element_bytes(access.type()) > access.row_alignment();
  if (!shifts || rows == access.indices.end() || access.type().getWritable()) return body(false);
  // Rows that lie end to end surround each other, except for the first and the last.
  const auto dimension = static_cast<int>(rows - access.indices.begin());
  const Int first = index(start_of(*rows));
  const Int width = index(access.limits[access.type().getDense()]);
  const Int last = index(access.limits[dimension]) - element_count(source_, rows->getType());
  when(
      stride(access.view, dimension) == width.widened() && width > 7 && first > 0 && first < last,
      [&] { body(true); }, [&] { body(false); });
}

Value Lowering::load_run(const TensorAccess& access, Value fill, const Registers& at, int length,
                         bool surrounded) {
  const Address from = address(access, at, length);
  const Type type = vector_type(access.type().getElement(), length);
  const int bytes = length * element_bytes(access.type());
  const auto load = [&](const Wrapper& wrapper, ArrayRef<Input> inputs) {
    return call(length == 1 ? use(wrapper) : fmt::format("{}<{}>", use(wrapper), length), inputs, type);
  };
  if (length > 1 && bytes > access.row_alignment())
    return load(surrounded ? load_around : load_unaligned, {from.pointer, from.count});
  if (!access.whole_vectors(bytes)) return load(load_part, {from.pointer, from.count, scalar(fill)});
  return load(length == 1 ? load_one : load_whole, {from.pointer, truth(from.inside), scalar(fill)});
}

void Lowering::lower_load(tile::LoadOp load) {
  const TensorAccess access = TensorAccess::of(load);
  const std::string name = parameter_name(load.getView());
  if (!is_tile(load)) {
    scalars_[load] = named(load_run(access, load.getFill(), {}, 1), name + "_value");
    return;
  }
  const Runs runs = runs_of(access, number_of(load.getFill()) == 0.0);
  const Value array = new_array(load.getType(), name + "_tile");
  by_surroundings(access, runs.run, [&](bool surrounded) {
    const auto read = [&](const Registers& at) {
      unpack(array, load.getType(), at, runs, load_run(access, load.getFill(), at, runs.run, surrounded));
    };
    for_each(layout_of(load.getType()), read, runs);
  });
  arrays_[load] = array;
}

void Lowering::lower_prefetch(sched::PrefetchOp prefetch) {
  if (const auto buffer = prefetch.getBuffer())
    return lower_tma_prefetch(prefetch, llvm::cast<sched::BufferType>(*buffer));
  const TensorAccess access = TensorAccess::of(prefetch);
  const Layout layout = layout_of(access.shape);
  const StringAttr dense = access.dense_axis();
  const int bytes = element_bytes(access.type());
  Runs runs;
  if (dense) runs = {dense.str(), std::gcd(layout.at(dense.strref()).vector(), 64 / bytes)};
  const auto ask = [&](const Registers& at) {
    const Address from = address(access, at, 1);
    const Int first = dense ? coordinate(layout.at(dense.strref()), at) == 0 : Int(1);
    call(fmt::format("{}<{}>", use(prefetch_to_l2), runs.run * bytes),
         {from.pointer, truth(from.inside), truth(first)});
  };
  when(is_owner(layout), [&] { for_each(layout, ask, runs); });
}

void Lowering::lower_store(tile::StoreOp store) {
  const TensorAccess access = TensorAccess::of(store);
  const Layout layout = layout_of(access.shape);
  const Runs runs = store.getAtomic() ? Runs() : runs_of(access, false);
  const auto write = [&](const Registers& at) {
    const Value packed = vector(store.getValue(), at, runs);
    const Address to = address(access, at, runs.run);
    if (!access.whole_vectors(runs.run * element_bytes(access.type())))
      return call(store_part, {to.pointer, packed, to.count});
    when(to.inside, [&] {
      if (!store.getAtomic()) return store_vector(to.pointer, packed);
      const MathFunction function = store.getAtomic().value_or(MathFunction::add);
      call(function == MathFunction::add       ? "atomicAdd"
           : function == MathFunction::maximum ? "atomicMax"
                                               : "atomicMin",
           {to.pointer, packed});
    });
  };
  // Threads that hold copies have read an element too, and its owner may be about to overwrite it in place.
  const auto overwrites = [&](const std::pair<int, int>& pair) {
    return store.getView() == source_.getBody()->getArgument(pair.first);
  };
  const bool in_place = llvm::any_of(launch_of(source_).in_place, overwrites);
  if (layout.owners() != team_ && in_place) team_barrier();
  if (store.getAtomic() || in_place || layout.owners() != team_ || !fills_half_sectors(access))
    return when(is_owner(layout), [&] { for_each(layout, write, runs); });
  const auto trade = [&](const Registers& at) {
    const Registers next = shifted(at, runs.axis, 2);
    const Address to = address(access, at, 1);
    call(store_traded, {to.pointer, named(word(store.getValue(), at, runs.axis), "word"),
                        named(word(store.getValue(), next, runs.axis), "word"), truth(to.inside),
                        truth(address(access, next, 1).inside)});
  };
  for_each(layout, trade, {runs.axis, 4});
}

}  // namespace kiln::compiler
