// A stand-in for libcublasLt.so.13 that multiplies fp32 matrices on the host by cuBLAS's column-major rules,
// in one microsecond. It is compiled against the real header, so it checks Kiln's own copy of that interface.
#include <cublasLt.h>

#include <cstdint>
#include <cstring>
#include <map>
#include <utility>

#include "tests/runtime/mock_driver.h"

namespace {

struct Object {
  std::map<int, std::int64_t> attributes;

  [[nodiscard]] std::int64_t get(int attribute, std::int64_t usual = 0) const {
    return attributes.contains(attribute) ? attributes.at(attribute) : usual;
  }
};

Object& object(void* handle) { return *static_cast<Object*>(handle); }

template <class Handle>
cublasStatus_t create(Handle* handle, Object value) {
  *handle = reinterpret_cast<Handle>(new Object(std::move(value)));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t destroy(void* handle) {
  delete &object(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t set(void* handle, int attribute, const void* value, size_t bytes, bool wide) {
  if (bytes != (wide ? 8U : 4U)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&(object(handle).attributes[attribute] = 0), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

struct Matrix {
  float* data;
  std::int64_t rows, columns, row_stride, column_stride, batch_stride;

  Matrix(const void* memory, const Object& layout, bool transposed)
      : data(static_cast<float*>(const_cast<void*>(memory))),
        rows(layout.get(CUBLASLT_MATRIX_LAYOUT_ROWS)),
        columns(layout.get(CUBLASLT_MATRIX_LAYOUT_COLS)),
        row_stride(1),
        column_stride(layout.get(CUBLASLT_MATRIX_LAYOUT_LD)),
        batch_stride(layout.get(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)) {
    if (!transposed) return;
    std::swap(rows, columns);
    std::swap(row_stride, column_stride);
  }

  float& operator()(std::int64_t g, std::int64_t i, std::int64_t j) const {
    return data[g * batch_stride + i * row_stride + j * column_stride];
  }
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
const char* cublasLtGetStatusString(cublasStatus_t) { return "a mock error"; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create(handle, {}); }
cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* handle, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  if ((compute != CUBLAS_COMPUTE_32F && compute != CUBLAS_COMPUTE_32F_FAST_TF32) || scale != CUDA_R_32F)
    return CUBLAS_STATUS_INVALID_VALUE;
  return create(handle, {});
}
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* handle) {
  return create(handle, {});
}
cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* handle, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t pitch) {
  if (type != CUDA_R_32F || std::cmp_less(pitch, rows)) return CUBLAS_STATUS_INVALID_VALUE;
  return create(handle, {{{CUBLASLT_MATRIX_LAYOUT_ROWS, rows},
                          {CUBLASLT_MATRIX_LAYOUT_COLS, columns},
                          {CUBLASLT_MATRIX_LAYOUT_LD, pitch}}});
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) { return destroy(handle); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) { return destroy(handle); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) { return destroy(handle); }
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t attribute, const void* value,
                                              size_t bytes) {
  return set(handle, attribute, value, bytes, attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER);
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  return set(handle, attribute, value, bytes, attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
}
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t attribute, const void* value,
                                                size_t bytes) {
  return set(handle, attribute, value, bytes, attribute == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatmulPreference_t preference,
                                              int, cublasLtMatmulHeuristicResult_t* results, int* count) {
  results[0] = {.workspaceSize = 1000};
  *count = object(preference).get(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) == 32 << 20 &&
           object(preference).get(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES) > 0;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t description, const void*,
                              const void* a_data, cublasLtMatrixLayout_t a_layout, const void* b_data,
                              cublasLtMatrixLayout_t b_layout, const void*, const void*,
                              cublasLtMatrixLayout_t, void* d_data, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t*, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  const Object& operation = object(description);
  const Matrix a(a_data, object(a_layout), operation.get(CUBLASLT_MATMUL_DESC_TRANSA) == CUBLAS_OP_T);
  const Matrix b(b_data, object(b_layout), operation.get(CUBLASLT_MATMUL_DESC_TRANSB) == CUBLAS_OP_T);
  const Matrix d(d_data, object(d_layout), false);
  if (a.rows != d.rows || a.columns != b.rows || b.columns != d.columns || !workspace ||
      workspace_bytes < 1000)
    return CUBLAS_STATUS_INVALID_VALUE;
  const bool biased = operation.get(CUBLASLT_MATMUL_DESC_EPILOGUE) == CUBLASLT_EPILOGUE_BIAS;
  const auto* bias = reinterpret_cast<const float*>(operation.get(CUBLASLT_MATMUL_DESC_BIAS_POINTER));
  const std::int64_t batch = object(d_layout).get(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1);
  const CUresult result = kiln::mock::submit(stream, [=] {
    for (std::int64_t at = 0; at < batch * d.rows * d.columns; ++at) {
      const std::int64_t g = at / d.columns / d.rows, i = at / d.columns % d.rows, j = at % d.columns;
      d(g, i, j) = biased ? bias[i] : 0;
      for (std::int64_t k = 0; k < a.columns; ++k) d(g, i, j) += a(g, i, k) * b(g, k, j);
    }
    return 1;
  });
  return result == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
