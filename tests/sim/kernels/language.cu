// What ordinary CUDA compiles to: calls, local arrays, tables, library mathematics, locks and printf.
__constant__ int primes[] = {2, 3, 5, 7};
__device__ int lock;

__device__ __noinline__ int collatz_steps(unsigned long long value) {
  int steps = 0;
  for (; value != 1; ++steps) value = value % 2 == 0 ? value / 2 : 3 * value + 1;
  return steps;
}

extern "C" __global__ void kernel(double* out, int* total) {
  const int t = threadIdx.x;
  int history[40];
  for (int i = 0; i <= t; ++i) history[i] = collatz_steps(i + 1);
  double* row = out + 4 * t;
  row[0] = history[t / 2] * primes[t % 4];
  row[1] = sin(1e9 * t) + erf(0.1 * t);
  row[2] = expf(0.25F * t) + logf(t + 1.0F) + cosf(65536.0F * t);
  row[3] = static_cast<double>((-7000000000LL - t) / (t + 2) % 1000);
  while (atomicCAS(&lock, 0, 1) != 0) {
  }
  *total += t;
  __threadfence();
  atomicExch(&lock, 0);
  if (t == 39) printf("%s %d %5.2f %llx %c%%\n", "thread", -t, 0.5 * t, 1ULL << t, 'k');
}
