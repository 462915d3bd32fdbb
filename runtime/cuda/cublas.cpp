#include "runtime/cuda/cublas.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "runtime/cuda/gpu.h"
#include "runtime/overlap.h"
#include "runtime/shared_library.h"

namespace kiln::cuda {
namespace {

// The part of cuBLASLt's interface that Kiln uses. Its header comes only with the 500 MB library.
using Handle = void*;
struct Heuristic {
  std::array<std::uint64_t, 8> algorithm;
  std::size_t workspace_bytes;
  std::array<int, 6> rest;
};
constexpr int real_fp32 = 0, real_fp16 = 2, real_bf16 = 14;
constexpr int compute_fp32 = 68, compute_tf32 = 77;
constexpr int operation_transpose_a = 3, operation_transpose_b = 4, operation_epilogue = 7,
              operation_bias = 8;
constexpr std::uint32_t epilogue_bias = 4;
constexpr int layout_batch_count = 5, layout_batch_stride = 6;
constexpr int preference_workspace = 1, preference_alignment_a = 5;  // Those of B, C and D follow.

struct Api {
  using Set = int(Handle, int, const void*, std::size_t);
  using Destroy = int(Handle);
  int (*create)(Handle*){};
  int (*create_operation)(Handle*, int, int){};
  int (*create_layout)(Handle*, int, std::uint64_t, std::uint64_t, std::int64_t){};
  int (*create_preference)(Handle*){};
  Set *set_operation{}, *set_layout{}, *set_preference{};
  Destroy *destroy_operation{}, *destroy_layout{}, *destroy_preference{};
  int (*heuristic)(Handle, Handle, Handle, Handle, Handle, Handle, Handle, int, Heuristic*, int*){};
  int (*matmul)(Handle, Handle, const void*, const void*, Handle, const void*, Handle, const void*,
                const void*, Handle, void*, Handle, const void*, void*, std::size_t, Stream){};
  const char* (*status_text)(int){};

  Api() {
    const SharedLibrary library("cuBLAS",
                                {"libcublasLt.so.13", KILN_CUDA_LIBRARY_DIR "/libcublasLt.so.13",
                                 "/usr/local/cuda/lib64/libcublasLt.so.13"},
                                "install CUDA 13 or the nvidia-cublas wheel");
    library.bind(create, "cublasLtCreate");
    library.bind(create_operation, "cublasLtMatmulDescCreate");
    library.bind(create_layout, "cublasLtMatrixLayoutCreate");
    library.bind(create_preference, "cublasLtMatmulPreferenceCreate");
    library.bind(set_operation, "cublasLtMatmulDescSetAttribute");
    library.bind(set_layout, "cublasLtMatrixLayoutSetAttribute");
    library.bind(set_preference, "cublasLtMatmulPreferenceSetAttribute");
    library.bind(destroy_operation, "cublasLtMatmulDescDestroy");
    library.bind(destroy_layout, "cublasLtMatrixLayoutDestroy");
    library.bind(destroy_preference, "cublasLtMatmulPreferenceDestroy");
    library.bind(heuristic, "cublasLtMatmulAlgoGetHeuristic");
    library.bind(matmul, "cublasLtMatmul");
    library.bind(status_text, "cublasLtGetStatusString");
  }
};

const Api& api() {
  static const Api instance;
  return instance;
}

void succeed(int status) {
  if (status != 0) throw DeviceError(fmt::format("cuBLAS failed: {}", api().status_text(status)));
}

template <class T>
void set(Api::Set* setter, Handle object, int attribute, T value) {
  succeed(setter(object, attribute, static_cast<const void*>(&value), sizeof value));
}

using Owned = std::unique_ptr<void, Api::Destroy*>;

template <class Create, class... Values>
Owned make(Create create, Api::Destroy* destroy, Values... values) {
  Handle object = nullptr;
  succeed(create(&object, values...));
  return {object, destroy};
}

Handle handle_for(const Gpu& gpu) {
  static std::mutex mutex;
  static auto* const handles = new std::map<const Gpu*, Handle>;  // Never destroyed, like the devices.
  const std::scoped_lock lock(mutex);
  Handle& handle = (*handles)[&gpu];
  if (!handle) succeed(api().create(&handle));
  return handle;
}

int type_code(DType type) {
  if (type == fp32 || type == tf32) return real_fp32;
  if (type == fp16 || type == bf16) return type == fp16 ? real_fp16 : real_bf16;
  throw UserError(fmt::format("Kiln does not call cuBLAS on {}", name_of(type)));
}

std::uint32_t alignment_of(const Tensor& tensor) {
  const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(tensor.data) | 256;
  return bits & -bits;
}

/// The distance between columns if the last two dimensions are a column-major matrix, or else 0.
std::int64_t column_pitch(const Tensor& tensor) {
  const int row = tensor.rank - 2;
  const int column = tensor.rank - 1;
  if (tensor.sizes[row] > 1 && tensor.strides[row] != 1) return 0;
  if (tensor.sizes[column] == 1) return tensor.sizes[row];
  return tensor.strides[column] >= tensor.sizes[row] ? tensor.strides[column] : 0;
}

struct Matrix {
  Owned layout{nullptr, nullptr};
  bool transposed = false;  ///< Its transpose is what lies in column-major order.

  Matrix() = default;

  explicit Matrix(const Tensor& tensor) : transposed(column_pitch(tensor) == 0) {
    const Tensor stored = transposed ? tensor.transposed() : tensor;
    if (column_pitch(stored) == 0)
      throw UserError("cuBLAS needs matrices that are row-major or column-major");
    layout = make(api().create_layout, api().destroy_layout, type_code(tensor.dtype),
                  stored.sizes[stored.rank - 2], stored.sizes[stored.rank - 1], column_pitch(stored));
    if (tensor.rank == 3) {
      set(api().set_layout, layout.get(), layout_batch_count, static_cast<std::int32_t>(tensor.sizes[0]));
      set(api().set_layout, layout.get(), layout_batch_stride, tensor.strides[0]);
    }
  }
};

void check_shapes(std::span<const Argument> arguments) {
  bool fits = arguments.size() == 3 || arguments.size() == 4;
  for (const Argument& argument : arguments)
    fits = fits && argument.kind == Argument::Kind::tensor && argument.tensor.count() > 0;
  if (fits) {
    const Tensor& a = arguments[0].tensor;
    const Tensor& b = arguments[1].tensor;
    const Tensor& c = arguments.back().tensor;
    const int row = c.rank - 2;
    fits = (c.rank == 2 || c.rank == 3) && a.rank == c.rank && b.rank == c.rank && a.dtype == b.dtype &&
           a.sizes[row] == c.sizes[row] && a.sizes[row + 1] == b.sizes[row] &&
           b.sizes[row + 1] == c.sizes[row + 1] &&
           (row == 0 || (a.sizes[0] == c.sizes[0] && b.sizes[0] == c.sizes[0]));
    if (fits && arguments.size() == 4) {
      const Tensor& bias = arguments[2].tensor;
      fits = bias.rank == 1 && bias.sizes[0] == c.sizes[row + 1] && bias.strides[0] == 1 &&
             type_code(bias.dtype) == type_code(c.dtype) && column_pitch(c.transposed()) > 0;
    }
  }
  if (!fits)
    throw UserError(
        "cuBLAS needs a[m,k], b[k,n] and c[m,n], not empty; a bias[n] needs a row-major c of its type");
}

}  // namespace

struct CublasGemm::State {
  std::shared_ptr<WorkspacePool> pool;
  const Gpu* gpu = nullptr;
  Handle handle = nullptr;
  std::vector<Argument> made_for;
  bool swapped = false;  ///< cuBLAS is column-major, so a row-major c is computed as cᵀ = bᵀ aᵀ.
  Matrix left, right, result;
  Owned operation{nullptr, nullptr};
  Heuristic choice{};
  std::mutex mutex;  ///< The bias pointer is part of `operation`.
};

CublasGemm::CublasGemm(const std::shared_ptr<Device>& device, std::span<const Argument> arguments, int choice)
    : state_(std::make_unique<State>()) {
  State& s = *state_;
  s.gpu = dynamic_cast<const Gpu*>(device.get());
  if (!s.gpu) throw DeviceError("cuBLAS needs a GPU");
  check_shapes(arguments);
  const OutsideCapture scope(s.gpu->context());
  s.pool = WorkspacePool::of(device);
  s.handle = handle_for(*s.gpu);
  s.made_for.assign(arguments.begin(), arguments.end());
  s.swapped = column_pitch(arguments.back().tensor.transposed()) > 0;
  const auto oriented = [&](const Argument& argument) {
    return s.swapped ? argument.tensor.transposed() : argument.tensor;
  };
  const Tensor left = oriented(arguments[s.swapped ? 1 : 0]);
  const Tensor right = oriented(arguments[s.swapped ? 0 : 1]);
  const Tensor result = oriented(arguments.back());
  s.left = Matrix(left);
  s.right = Matrix(right);
  s.result = Matrix(result);

  s.operation = make(api().create_operation, api().destroy_operation,
                     left.dtype == tf32 ? compute_tf32 : compute_fp32, real_fp32);
  set<std::int32_t>(api().set_operation, s.operation.get(), operation_transpose_a, s.left.transposed);
  set<std::int32_t>(api().set_operation, s.operation.get(), operation_transpose_b, s.right.transposed);
  std::uint32_t result_alignment = alignment_of(result);
  if (arguments.size() == 4) {
    set(api().set_operation, s.operation.get(), operation_epilogue, epilogue_bias);
    set(api().set_operation, s.operation.get(), operation_bias, arguments[2].tensor.data);
    result_alignment = std::min(result_alignment, alignment_of(arguments[2].tensor));
  }
  const Owned preference = make(api().create_preference, api().destroy_preference);
  set(api().set_preference, preference.get(), preference_workspace, std::uint64_t{32} << 20);
  int attribute = preference_alignment_a;
  for (const std::uint32_t alignment :
       {alignment_of(left), alignment_of(right), result_alignment, result_alignment})
    set(api().set_preference, preference.get(), attribute++, alignment);
  int found = 0;
  std::vector<Heuristic> choices(choice + 1);
  const int status = api().heuristic(s.handle, s.operation.get(), s.left.layout.get(), s.right.layout.get(),
                                     s.result.layout.get(), s.result.layout.get(), preference.get(),
                                     choice + 1, choices.data(), &found);
  if (status != 0 || found <= choice) throw UserError("cuBLAS has no kernel for these types and layouts");
  s.choice = choices[choice];
}

CublasGemm::~CublasGemm() = default;

bool CublasGemm::accepts(std::span<const Argument> arguments) const {
  return std::ranges::equal(arguments, state_->made_for, [](const Argument& now, const Argument& then) {
    Tensor moved = now.tensor;
    moved.data = then.tensor.data;
    return moved.dtype == then.tensor.dtype && same_view(moved, then.tensor) &&
           alignment_of(now.tensor) >= alignment_of(then.tensor);
  });
}

void CublasGemm::launch(std::span<const Argument> arguments, Workspace& workspace) const {
  State& s = *state_;
  const Tensor& c = arguments.back().tensor;
  for (const Argument& input : arguments.first(arguments.size() - 1))
    if (overlap(c, input.tensor))
      throw UserError("the output of a GEMM overlaps an input; give it memory of its own");
  const ContextScope scope(s.gpu->context());
  void* scratch = workspace.take(Workspace::Part::partials, workspace_bytes());
  const float one = 1;
  const float zero = 0;
  const std::scoped_lock lock(s.mutex);
  if (arguments.size() == 4)
    set(api().set_operation, s.operation.get(), operation_bias, arguments[2].tensor.data);
  RecentWrites::Turn turn(s.pool->writes(), workspace.key());
  succeed(api().matmul(s.handle, s.operation.get(), &one, arguments[s.swapped ? 1 : 0].tensor.data,
                       s.left.layout.get(), arguments[s.swapped ? 0 : 1].tensor.data, s.right.layout.get(),
                       &zero, c.data, s.result.layout.get(), c.data, s.result.layout.get(),
                       &s.choice.algorithm, scratch, workspace_bytes(), workspace.stream()));
  // cuBLAS makes dependent launches too.
  turn.note({{{.begin = c.data, .bytes = c.extent(), .writable = true}}}, true);
}

std::size_t CublasGemm::workspace_bytes() const { return Workspace::padded(state_->choice.workspace_bytes); }

WorkspacePool& CublasGemm::pool() const { return *state_->pool; }

}  // namespace kiln::cuda
