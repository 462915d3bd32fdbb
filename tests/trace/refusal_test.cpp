// A faulty kernel is refused with the user's file and line. The faulty line of each kernel here calls `mark`.
#include <fmt/core.h>

#include "kiln/kiln.h"
#include "tests/catch.h"

namespace kiln {
namespace {

unsigned marked_line = 0;

void mark(Here here = Here::current()) { marked_line = here.line(); }

Array matrix(DType dtype) { return {dtype, {64, 64}, make_simulator()}; }

template <class Function>
std::string refusal_of(Function function) {
  try {
    const Kernel kernel = jit(function, "faulty(a[m,k], b[n,k], c[m,n])");
    (void)kernel.ir("trace", Target::sm_90a, matrix(bf16), matrix(bf16), matrix(fp32));
  } catch (const UserError& error) {
    return error.what();
  }
  return "it was not refused";
}

/// `body` stands in the loop over the tiles of c.
template <class Body>
void check_refused(const std::string& message, Body body) {
  const std::string refusal = refusal_of([&](In a, In b, Out c) {
    for (auto [m, n] : tiles(c)) body(a, b, c, m, n);
  });
  CHECK(refusal == fmt::format("refusal_test.cpp:{}: {}", marked_line, message));
}

#define KERNEL                                                                        \
  [](auto&& a [[maybe_unused]], auto&& b [[maybe_unused]], auto&& c [[maybe_unused]], \
     Axis m [[maybe_unused]], Axis n [[maybe_unused]])

TEST_CASE("a product of operands that do not fit is refused") {
  check_refused(
      "mma: the inner axes differ: a(m, k) is bf16[m, k], b(n, k) is bf16[n, k]\n"
      "  note: did you mean transpose(b(n, k))?",
      KERNEL {
        for (auto k : reduction(a.size(1))) mark(), mma(a(m, k), b(n, k));
      });
  check_refused(
      "mma: the operands' types differ: a(m, k) is bf16[m, k], the second is fp32[k, n]\n"
      "  note: cast() one of them",
      KERNEL {
        for (auto k : reduction(a.size(1))) mark(), mma(a(m, k), transpose(b(n, k)) * 2);
      });
  check_refused(
      "mma: the product is fp32[m, n], but the accumulator is bf16[m, n]", KERNEL {
        const Tile acc = zeros({m, n}, bf16);
        for (auto k : reduction(a.size(1))) mark(), mma(a(m, k), transpose(b(n, k)), acc);
      });
}

TEST_CASE("an access that does not fit its tensor is refused") {
  check_refused("'a' has rank 2, but is indexed as if it had rank 1", KERNEL { mark(), a(m); });
  check_refused("'a' has rank 2, so it has no size(2)", KERNEL { mark(), (void)a.size(2); });
  check_refused("an index of 'a' must be an integer, but it is fp32[m]", KERNEL { mark(), a(m * 0.5, n); });
  check_refused("'c' is an Out, which cannot be read; make it an InOut", KERNEL { mark(), c(m, n) + 1; });
  check_refused(
      "an atomic reads c(m, n), so the tensor must be an InOut", KERNEL { mark(), c(m, n).atomic_add(1); });
  check_refused(
      "the shapes differ: c(m, ...) has no axis n, but a(m, n) is bf16[m, n]\n  note: reduce it along n "
      "first",
      KERNEL { mark(), c(m, 0) = a(m, n); });
}

TEST_CASE("math on the wrong type or axis is refused") {
  check_refused(
      "%, shifts and bit operations need integers, but a(m, n) is bf16[m, n] and the right side is int32",
      KERNEL { mark(), a(m, n) % 2; });
  check_refused("an integer is divided by zero", KERNEL { mark(), m / 0; });
  check_refused(
      "bitcast: bf16 and fp32 do not have the same bits", KERNEL { mark(), bitcast(a(m, n), fp32); });
  check_refused("transpose: it needs two axes, but m is int32[m]", KERNEL { mark(), transpose(m); });
  check_refused("axis m is named twice", KERNEL { mark(), zeros({m, m}, fp32); });
  check_refused(
      "inline_cuda: '$1' names none of the 1 operands", KERNEL { mark(), inline_cuda("$1", fp32, {m}); });
  check_refused(
      "cannot reduce along n: a(m, ...) is bf16[m]\n  note: to compare with the coordinates, write Tile(n)",
      KERNEL { mark(), sum(a(m, 0), n); });
  check_refused(
      "when: it needs a bool scalar, but the condition is bool[m]\n  note: where() chooses per element",
      KERNEL { mark(), when(m < 3, [] {}); });
}

TEST_CASE("a variable that a loop cannot carry is refused") {
  check_refused(
      "a variable must keep its shape and type in a loop: before, it is int32, but the new value is fp32[m]\n"
      "  note: start it with zeros() or full(), and cast() what is assigned",
      KERNEL {
        Tile total = 0;
        for (auto k : loop(a.size(1))) {
          mark(), total += sum(a(m, k), k);
        }
      });
  check_refused(
      "this tile has no value: nothing in this kernel was assigned to it", KERNEL { mark(), Tile() + 1; });
  check_refused(
      "axis k outlives its loop", KERNEL {
        Axis kept;
        for (auto k : loop(a.size(1))) kept = k;
        mark(), a(m, kept);
      });
  const std::string refusal = refusal_of([](In a, In, Out c) {
    for (auto [m, n] : tiles(c)) {
      Tile last;
      for (auto k : loop(a.size(1))) mark(), last = sum(a(m, k), k);
      c(m, n) = last;
    }
  });
  CHECK(refusal ==
        fmt::format("refusal_test.cpp:{}: this tile outlives the loop at refusal_test.cpp:{}; give it a "
                    "value before the loop to carry it",
                    marked_line + 1, marked_line));
}

TEST_CASE("a scan, a sort or a random number that is misused is refused") {
  const auto add = [](const Tile& a, const Tile& b) { return a + b; };
  check_refused(
      "sort: d has 8193 elements, but one tile sorts at most 8192\n  note: the stock kernel sort takes rows "
      "of any length",
      KERNEL {
        const Axis d = axis(8193);
        mark(), sort(a(m, d), d);
      });
  check_refused(
      "top_k: 9 elements are wanted, but a tile of d has 8", KERNEL {
        const Axis d = axis(8), k = axis(9);
        mark(), top_k(a(m, d), d, k);
      });
  check_refused(
      "a random number's seed must be an integer, but it is fp32", KERNEL { mark(), random_bits(0.5, m); });
  check_refused(
      "sort: the schedule sizes the tiles of n; use axis(), or a loop with by()",
      KERNEL { mark(), sort(a(m, n), n); });
  check_refused("scan: the tile is fp32[m], which has no axis n",
                [&](In a, In, Out, Axis m, Axis n) { mark(), scan(a(m, 0), n, add); });
  check_refused(
      "scan: the function may only do math on its arguments and on scalars; load before it, and list each "
      "tile that it needs",
      KERNEL { mark(), scan(a(m, n), n, [&](const Tile& x, const Tile& y) { return x + y + b(0, 0); }); });
  check_refused(
      "histogram: each value must be an integer, but a(m, n) is bf16[m, n]",
      KERNEL { mark(), histogram(a(m, n), n, axis(4)); });
  check_refused(
      "rename: d covers other coordinates than n; make it with n.twin()",
      KERNEL { mark(), rename(a(m, n), n, axis(4)); });
  check_refused(
      "join: 8 and 8 elements cannot become 15", KERNEL {
        const Axis d = axis(8);
        mark(), join(a(m, d), d, b(m, d), d, axis(15));
      });
  check_refused(
      "repeat_while: it needs a bool scalar, but the condition is bool[m, n]\n  note: reduce it first, as in "
      "max(error, n) > limit",
      KERNEL { mark(), repeat_while([&] { return a(m, n) > 0; }, [] {}); });
}

TEST_CASE("control flow that cannot be traced is refused") {
  check_refused(
      "a traced loop cannot be left by break or return; use when() or covering()", KERNEL {
        for (auto k [[maybe_unused]] : (mark(), loop(a.size(1)))) break;
      });
  check_refused(
      "one loop over tiles() cannot stand in another; use loop() here, or put this one after it as a phase "
      "of "
      "its own",
      KERNEL {
        for (auto row : (mark(), tiles(a.size(0)))) c(row, n) = 0;
      });
  check_refused(
      "the kernel has more than 100000 operations; use a traced loop, not a host one", KERNEL {
        while (true) mark(), m + 1;
      });
  CHECK(refusal_of([](In, In, Out) {}) == "kernel 'faulty' has no loop over tiles()");
}

TEST_CASE("roles and channels that no GPU could run are refused") {
  check_refused("role 'math' has 6 warps; use 4, 8, 12 or 16", KERNEL { mark(), Role("math", {6, 128}); });
  check_refused(
      "role 'math' has 100 registers; use a multiple of 8 from 24 to 256",
      KERNEL { mark(), Role("math", {4, 100}); });
  check_refused(
      "channel 'ring' has 0 slots; use 1 to 32", KERNEL {
        const Role load("load", {4, 40}), math("math", {8, 232});
        mark(), Channel("ring", 0, load, math);
      });
  check_refused(
      "only role 'load' may send on channel 'ring'", KERNEL {
        const Role load("load", {4, 40}), math("math", {8, 232});
        Channel ring("ring", 2, load, math);
        math([&] { mark(), ring.send({a(m, n)}); });
      });
}

TEST_CASE("a tile outside a kernel is refused, also after a trace that failed") {
  check_refused("an integer is divided by zero", KERNEL { mark(), m % 0; });
  CHECK_THROWS_AS(Tile(1), UserError);
}

}  // namespace
}  // namespace kiln
