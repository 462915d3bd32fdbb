#include "compiler/lower/flat_rows.h"

#include "compiler/analysis/staging.h"
#include "compiler/lower/global_memory.h"
#include "compiler/lower/tiles.h"
#include "compiler/lower/vectors.h"

namespace kiln::compiler {
namespace {

const Wrapper copy_run{
    "copy_run",
    R"(// Both sides start at the same place within 16 bytes. The elements before the first vector and after the last go singly.
template <int Threads, int Trips, class T>
__device__ __forceinline__ void copy_run(T* to, const T* from, int count, int skip, int thread) {
  constexpr int length = 16 / sizeof(T);
  const int head = min((length - skip) % length, count);
  const int vectors = (count - head) / length;
  const int single = thread < length ? (thread < head ? thread : count) : head + (vectors - 1) * length + thread;
  T last = 0;
  if (single < count) last = from[single];
  int4 held[Trips] = {};
#pragma unroll
  for (int i = 0; i < Trips; ++i)
    if (thread + i * Threads < vectors) held[i] = ((const int4*)(from + head))[thread + i * Threads];
#pragma unroll
  for (int i = 0; i < Trips; ++i)
    if (thread + i * Threads < vectors) ((int4*)(to + head))[thread + i * Threads] = held[i];
  if (single < count) to[single] = last;
})"};

// In C++, each of these would become a branch, or compute the base of shared memory again.
const Wrapper load_if{"load_if", R"(template <class T>
__device__ __forceinline__ T load_if(int from, T value, bool inside) {
  unsigned bits = 0;
  memcpy(&bits, &value, sizeof(T));
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.shared.u%3 %0, [%1]; }"
               : "+r"(bits) : "r"(from), "r"((int)inside), "n"(8 * sizeof(T)) : "memory");
  memcpy(&value, &bits, sizeof(T));
  return value;
})"};

const Wrapper store_if{"store_if", R"(template <class T>
__device__ __forceinline__ void store_if(int to, T value, bool inside) {
  unsigned bits = 0;
  memcpy(&bits, &value, sizeof(T));
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p st.shared.b%3 [%0], %1; }"
               ::"r"(to), "r"(bits), "r"((int)inside), "n"(8 * sizeof(T)) : "memory");
})"};

/// A tile's place in the scratch memory: as the run lies in its tensor, or else with the tile's own pitches.
class Run {
 public:
  Run(ThreadCode& t, const TensorAccess& access)
      : t_(t), access_(access), dimensions_(access.flat_dimensions()) {
    while (size(dimensions_.back()) == 1) dimensions_.pop_back();
    Int pitch = 1;
    for (const int dimension : dimensions_) {
      pitches_.push_back(pitch);
      is_whole_ = is_whole_ && t.stride(access.view, dimension) == pitch.widened();
      if (dimension == dimensions_.back()) break;
      is_whole_ = is_whole_ && start(dimension) == 0 && limit(dimension) <= size(dimension);
      pitch = pitch * min(limit(dimension), Int(size(dimension)));
    }
    Int offset = 0;
    for (int dimension = 0; dimension < access.type().getRank(); ++dimension) {
      offset = offset + start(dimension).widened() * t.stride(access.view, dimension);
      is_whole_ = is_whole_ && within(start(dimension), limit(dimension));
    }
    is_whole_.named("is_run");
    length_ = min(room(dimensions_.back()), Int(size(dimensions_.back()))) * pitch;
    pointer_ =
        named(t.offset(t.pointer(access.view), offset.value(t.builder, t.builder.getI64Type())), "run");
    skip_ =
        pick(is_whole_, t.integer(t.expression(t.i32(), "(int)((unsigned long long)$0 % 16)", pointer_)), 0)
            .named("skip");
    int own = 1;
    for (auto [dimension, used] : llvm::zip(dimensions_, pitches_)) {
      if (own > 1) used = pick(is_whole_, used, own).named("pitch");
      own *= size(dimension);
    }
  }

  /// Between the tensor and the scratch memory. A load gives `fill`.
  void copy(Value fill) {
    t_.when(is_whole_, [&] { copy_whole(fill != nullptr); }, [&] { copy_singly(fill); });
  }

  /// Calls `body` for each of the thread's elements, with its address and whether it has a place there.
  void for_each(bool masks_rows, llvm::function_ref<void(const Registers&, const Int&, const Int&)> body) {
    const Layout layout = layout_of(access_.shape);
    t_.for_each(layout, [&](const Registers& at) {
      Int offset = 0;
      Int inside = 1;
      for (const auto [dimension, pitch] : llvm::zip(dimensions_, pitches_)) {
        const AxisLayout& axis = layout.at(range_axis(access_.indices[dimension]).strref());
        offset = offset + t_.coordinate(axis, at) * pitch;
        if (masks_rows || dimension != dimensions_.back())
          inside = inside && axis.register_part(at.at(axis.axis)) < room(dimension) - t_.thread_part(axis);
      }
      body(at, t_.scratch() + skip_ + offset * element_bytes(access_.type()), inside);
    });
  }

 private:
  int size(int dimension) { return element_count(t_.kernel, access_.indices[dimension].getType()); }
  Int start(int dimension) { return t_.index(start_of(access_.indices[dimension])); }
  Int limit(int dimension) { return t_.index(access_.limits[dimension]); }
  /// No element from this coordinate on lies in the tensor.
  Int room(int dimension) { return pick(is_whole_, limit(dimension) - start(dimension), size(dimension)); }

  void copy_whole(bool loading) {
    const std::string type = std::string(c_name(access_.type().getElement())) + "*";
    const Value near =
        t_.expression(t_.c_type(type), "(" + type + ")__cvta_shared_to_generic($0)", t_.scratch() + skip_);
    const auto trips = llvm::divideCeil(sent_bytes(t_.kernel, access_.shape), 16 * t_.team);
    t_.call(t_.use(copy_run, t_.team, trips), {loading ? near : pointer_, loading ? pointer_ : near, length_,
                                               skip_ / element_bytes(access_.type()), t_.thread});
  }

  void copy_singly(Value fill) {
    const int count = element_count(t_.kernel, access_.shape);
    const Type type = access_.type().getElement();
    const auto move = [&](const Int& trip) {
      const Int index = (trip * t_.team + t_.thread).named("element");
      SmallVector<Int> places(access_.indices.size());
      int below = 1;
      for (const int dimension : dimensions_) {
        places[dimension] = index / below % size(dimension);
        below *= size(dimension);
      }
      Int offset = 0;
      Int inside = 1;
      for (const auto& [dimension, place] : llvm::enumerate(places)) {
        const int own = static_cast<int>(dimension);
        offset = offset + place.widened() * t_.stride(access_.view, own);
        inside = inside && within(start(own) + place, limit(own));
      }
      const Value far = t_.offset(pointer_, offset.value(t_.builder, t_.builder.getI64Type()));
      const Int near = t_.scratch() + index * element_bytes(type);
      t_.when(index < count, [&] {
        if (fill) return store_shared(t_, near, load_aligned(t_, access_, {far, inside}, fill, 1));
        t_.when(inside, [&] { store_vector(t_, far, load_shared(t_, type, near)); });
      });
    };
    t_.repeat(static_cast<int>(llvm::divideCeil(count, t_.team)), "trip", move, 4);
  }

  ThreadCode& t_;
  const TensorAccess& access_;
  SmallVector<int> dimensions_;
  SmallVector<Int> pitches_;  ///< Of each of those, in elements.
  Int is_whole_ = 1;
  Int length_;
  Value pointer_;
  Int skip_;  ///< The bytes by which it starts past a vector.
};

}  // namespace

void lower_flat_load(ThreadCode& t, tile::LoadOp load) {
  const TensorAccess access = TensorAccess::of(load);
  const Type type = load.getType();
  const Value array = t.new_array(type, parameter_name(load.getView()) + "_tile");
  Run run(t, access);
  run.copy(load.getFill());
  t.team_barrier();
  run.for_each(true, [&](const Registers& at, const Int& address, const Int& inside) {
    t.set(array, position(type, at),
          t.call(t.use(load_if, c_name(element_of(type))),
                 {address, t.scalar(load.getFill()), t.truth(inside)}, element_of(type)));
  });
  t.team_barrier();
  t.arrays[load] = array;
}

void lower_flat_store(ThreadCode& t, tile::StoreOp store) {
  const TensorAccess access = TensorAccess::of(store);
  const Type type = store.getValue().getType();
  Run run(t, access);
  const auto write = [&](const Registers& at, const Int& address, const Int& inside) {
    t.call(t.use(store_if, c_name(element_of(type))),
           {address, element(t, store.getValue(), at), t.truth(inside)});
  };
  t.when(t.is_owner(layout_of(access.shape)), [&] { run.for_each(false, write); });
  t.team_barrier();
  run.copy({});
  t.team_barrier();
}

}  // namespace kiln::compiler
