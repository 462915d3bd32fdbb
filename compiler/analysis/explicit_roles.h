// What a kernel of the explicit level says about its roles and channels, as attributes that the passes obey.
#pragma once

#include "compiler/dialect/queries.h"

namespace kiln::compiler {

struct DeclaredRole {
  StringRef name;
  int warps = 0;
  int registers = 0;
  bool computes = false;
};

/// From the kernel's `roles`: name = [warps, registers, computes]. Those that compute are first, team by
/// team.
inline SmallVector<DeclaredRole> declared_roles(tile::KernelOp kernel) {
  SmallVector<DeclaredRole> roles;
  const mlir::DictionaryAttr declared = kernel.getRolesAttr();
  for (const mlir::NamedAttribute role : declared ? declared.getValue() : ArrayRef<mlir::NamedAttribute>()) {
    const ArrayRef<int> numbers = llvm::cast<mlir::DenseI32ArrayAttr>(role.getValue());
    roles.insert(
        numbers[2] != 0 ? llvm::find_if_not(roles, std::mem_fn(&DeclaredRole::computes)) : roles.end(),
        {role.getName(), numbers[0], numbers[1], numbers[2] != 0});
  }
  return roles;
}

/// How many roles compute; 1 without explicit roles.
inline int declared_teams(tile::KernelOp kernel) {
  return std::max(
      1, static_cast<int>(std::ranges::count(declared_roles(kernel), true, &DeclaredRole::computes)));
}

/// The explicit channel that it is sent on. Null if there is none, or no load.
inline StringAttr declared_channel(tile::LoadOp load) { return load ? load.getChannelAttr() : StringAttr(); }

}  // namespace kiln::compiler
