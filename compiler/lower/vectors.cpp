#include "compiler/lower/vectors.h"

#include "compiler/lower/instruction_text.h"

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

const Wrapper store_whole{"store_whole", R"(template <class T>
__device__ __forceinline__ void store_whole(void* to, T value) {
  *(T*)to = value;
})"};

const Wrapper read_as{"read_as", R"(template <class T>
__device__ __forceinline__ T read_as(const void* from) {
  return *(const T*)from;
})"};

SmallVector<Int> vector_position(Type type, const Runs& runs, Registers at) {
  at[runs.axis] = at[runs.axis] / runs.run;
  return position(type, at);
}

/// The vector that holds an element of a packed tile, and the element's index in it.
std::pair<Value, Int> locate(ThreadCode& t, Value tile, Registers at) {
  const PackedTile packed = t.packed.at(tile);
  return {t.get(packed.vectors, vector_position(tile.getType(), packed.runs, at)),
          at[packed.runs.axis] % packed.runs.run / packed.share};
}

}  // namespace

Wrapper load_matrices(int count, bool transposed) {
  const std::string name = transposed ? "load_matrices_transposed" : "load_matrices";
  const auto each = [&](std::string_view pattern) {
    return listed(count, [&](int i) { return fmt::format(fmt::runtime(pattern), i); }, count, "");
  };
  return {name,
          fmt::format(R"(__device__ __forceinline__ void {}(int row, {}) {{
  asm volatile("ldmatrix.sync.aligned.m8n8.x{}{}.shared.b16 {{{}}}, [%{}];"
               : {} : "r"(row) : "memory");
}})",
                      name, each("int& m{}"), count, transposed ? ".trans" : "", operand_numbers(count),
                      count, each(R"("=r"(m{}))")),
          Feature::mma_sync};
}

std::string spelling_of(Type type) {
  auto opaque = dyn_cast<thread::OpaqueType>(type);
  return opaque ? opaque.getSpelling().str() : std::string(c_name(type));
}

Type vector_type(ThreadCode& t, Type element, int length) {
  return length == 1 ? element : t.c_type(t.use(vector_struct, c_name(element), length));
}

void unpack(ThreadCode& t, Value array, Type type, const Registers& at, const Runs& runs, Value packed) {
  if (runs.run == 1) return t.set(array, position(type, at), packed);
  t.repeat(runs.run, "e", [&](const Int& e) {
    t.set(array, position(type, shifted(at, runs.axis, e)),
          t.expression(element_of(type), "$0.at($1)", {named(packed, "run"), e}));
  });
}

void keep_packed(ThreadCode& t, Value tile, const llvm::Twine& name, const Runs& runs, int share,
                 llvm::function_ref<Value(const Registers&)> make) {
  const Layout layout = layout_of(tile.getType());
  SmallVector<std::int64_t> shape;
  for (const AxisLayout& axis : layout.axes())
    if (axis.registers() > 1) shape.push_back(axis.registers() / (axis.axis == runs.axis ? runs.run : 1));
  const int length = std::max(runs.run / share, 4 / element_bytes(tile.getType()));
  const Value vectors = t.variable(name, vector_type(t, element_of(tile.getType()), length), shape);
  t.for_each(
      layout,
      [&](const Registers& at) { t.set(vectors, vector_position(tile.getType(), runs, at), make(at)); },
      runs);
  t.packed[tile] = {vectors, runs, share};
}

Value packed_element(ThreadCode& t, Value tile, const Registers& at) {
  const auto [vector, index] = locate(t, tile, at);
  return t.expression(element_of(tile.getType()), "$0.at($1)", {vector, index});
}

PlaceInWord word_around(ThreadCode& t, Value tile, const Registers& at) {
  const auto [vector, index] = locate(t, tile, at);
  const int bytes = element_bytes(tile.getType());
  return {t.expression(t.i32(), "$0.word[$1]", {vector, index / (4 / bytes)}),
          index % (4 / bytes) * (8 * bytes)};
}

Value load_vector(ThreadCode& t, Value pointer, Type element, int length) {
  const Type type = vector_type(t, element, length);
  return t.call(t.use(read_as, spelling_of(type)), pointer, type);
}

void store_vector(ThreadCode& t, Value pointer, Value packed) {
  if (isa<thread::OpaqueType>(packed.getType())) return t.call(store_whole, {pointer, packed});
  // C++ widens a narrow value to int in `c ? x : 0`, so the width of the store cannot be left to deduction.
  t.call(t.use(store_whole, c_name(packed.getType())), {pointer, packed});
}

Value load_shared(ThreadCode& t, Type type, const Int& address) {
  return load_vector(t, t.apply(t.c_type("void*"), "__cvta_shared_to_generic", address), type, 1);
}

void store_shared(ThreadCode& t, const Int& address, Value value) {
  store_vector(t, t.apply(t.c_type("void*"), "__cvta_shared_to_generic", address), value);
}

}  // namespace kiln::compiler
