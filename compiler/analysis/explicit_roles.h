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

/// From the kernel's attribute "roles": name = [warps, registers, computes]. The role that computes is first.
inline SmallVector<DeclaredRole> declared_roles(tile::KernelOp kernel) {
  SmallVector<DeclaredRole> roles;
  const auto declared = kernel->getAttrOfType<mlir::DictionaryAttr>("roles");
  for (const mlir::NamedAttribute role : declared ? declared.getValue() : ArrayRef<mlir::NamedAttribute>()) {
    const ArrayRef<int> numbers = llvm::cast<mlir::DenseI32ArrayAttr>(role.getValue());
    roles.insert(numbers[2] != 0 ? roles.begin() : roles.end(),
                 {role.getName(), numbers[0], numbers[1], numbers[2] != 0});
  }
  return roles;
}

struct DeclaredChannel {
  StringRef name;
  int slots = 0;
  StringAttr producer;
};

/// From a sent load's attributes "channel", "slots" and "producer".
inline std::optional<DeclaredChannel> declared_channel(tile::LoadOp load) {
  const auto name = load ? load->getAttrOfType<StringAttr>("channel") : StringAttr();
  if (!name) return std::nullopt;
  return DeclaredChannel{name, static_cast<int>(load->getAttrOfType<mlir::IntegerAttr>("slots").getInt()),
                         load->getAttrOfType<StringAttr>("producer")};
}

}  // namespace kiln::compiler
