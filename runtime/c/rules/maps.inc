// The fields of a tensor map. The innermost dimension is first, and is dense, so `strides[0]` is not used.

// Turns sizes, and strides in elements, into those that the driver takes. Returns 0 if the tensor is empty or
// a size is below 1: the kernel then never uses the map, but it must still be legal.
RULE int lay_out_map(const kiln_tensor* tensor, int bytes, int rank, uint64_t* sizes, uint64_t* strides) {
  const uint64_t largest_stride = (UINT64_C(1) << 40) - 16;
  int used = !is_empty(tensor);
  for (int i = 0; i < rank; ++i) used &= (int64_t)sizes[i] >= 1;
  for (int i = 0; i < rank && !used; ++i) sizes[i] = 1;
  uint64_t inner = sizes[0] * (uint64_t)bytes;
  for (int i = 1; i < rank; ++i) {
    // A stride is a multiple of 16 bytes below 2^40, even where it is never used.
    const uint64_t filler = inner < largest_stride ? (inner + 15) / 16 * 16 : largest_stride;
    strides[i] = sizes[i] == 1 ? filler : strides[i] * (uint64_t)bytes;
    inner = strides[i] * sizes[i];
  }
  return used;
}

enum { PROMOTE_128_BYTES = 2, PROMOTE_256_BYTES = 3 };  // As in CUtensorMapL2promotion.

// Rows that start inside a line are slower if L2 fetches two lines for each.
RULE int l2_promotion(int rank, const uint64_t* strides) {
  return rank < 2 || strides[1] % 128 == 0 ? PROMOTE_256_BYTES : PROMOTE_128_BYTES;
}

// Drivers up to CUDA 13.1 may set bit 85 for a tensor under 128 KiB, which makes Blackwell fault near its
// end.
RULE void mend_map(void* map, int gpu_major, int driver_version, int bytes, int rank, const uint64_t* sizes,
                   const uint64_t* strides) {
  if (gpu_major < 10 || driver_version > 13010) return;
  uint64_t extent = sizes[0] * (uint64_t)bytes;
  for (int i = 1; i < rank; ++i) extent += (sizes[i] - 1) * strides[i];
  if (extent < (128U << 10)) ((unsigned char*)map)[85 / 8] &= (unsigned char)~(1 << 85 % 8);
}
