// cuBLAS, loaded at run time, as a peer to measure against and as a tuner's choice.
#pragma once

#include <memory>
#include <span>

#include "kiln/tensor.h"
#include "runtime/workspace.h"

namespace kiln::cuda {

/// c = a b + bias by one of cuBLASLt's heuristic choices, with a 32 MiB workspace. PyTorch takes the first.
/// The arguments are a[m,k], b[k,n], an optional bias[n] and c[m,n]; a, b and c may have a batch in front.
class CublasGemm {
 public:
  /// Throws `DeviceError` if cuBLAS is missing, and `UserError` if it cannot take these arguments.
  CublasGemm(const std::shared_ptr<Device>& device, std::span<const Argument> arguments, int choice = 0);
  ~CublasGemm();
  CublasGemm(const CublasGemm&) = delete;
  CublasGemm& operator=(const CublasGemm&) = delete;

  /// Whether `arguments` have the types, sizes, strides and alignment that this was made for.
  [[nodiscard]] bool accepts(std::span<const Argument> arguments) const;

  void launch(std::span<const Argument> arguments, Workspace& workspace) const;

  [[nodiscard]] std::size_t workspace_bytes() const;
  [[nodiscard]] WorkspacePool& pool() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln::cuda
