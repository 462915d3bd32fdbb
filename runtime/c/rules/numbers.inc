// The arithmetic of a launch.

// The files of this folder are both C and C++. The runtime compiles them through runtime/rules.h, and
// `kiln build` pastes them into each launcher, which may not call them all.
#define RULE static inline __attribute__((unused))

RULE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
RULE int64_t larger(int64_t a, int64_t b) { return a < b ? b : a; }

// A divisor of zero gives zero, here and in `modulo`.
RULE int divide_overflow(int64_t a, int64_t b, int64_t* result) {
  if (b == -1) return __builtin_sub_overflow((int64_t)0, a, result);
  *result = b == 0 ? 0 : a / b;
  return 0;
}

RULE int64_t modulo(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }

// A tuning record rounds each size up to four significant bits.
RULE int64_t size_class(int64_t size) {
  int64_t step = 1;
  while (step <= size / 16) step *= 2;
  return (size + step - 1) / step * step;
}
