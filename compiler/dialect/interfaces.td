// What passes ask of an operation without knowing which it is.
#ifndef KILN_INTERFACES_TD
#define KILN_INTERFACES_TD

include "mlir/IR/OpBase.td"

class Tile_Interface<string name> : OpInterface<name> {
  let cppNamespace = "::kiln::compiler::tile";
}

// Its result exists only in the threads that compute, so no other warps can make it again.
def Tile_Computed : NativeOpTrait<"Computed"> {
  let cppNamespace = "::kiln::compiler::tile";
}

// Its results lie in the layout of its first operand, as far as they have its axes.
def Tile_KeepsLayout : NativeOpTrait<"KeepsLayout"> {
  let cppNamespace = "::kiln::compiler::tile";
}

def Tile_Access : Tile_Interface<"AccessOpInterface"> {
  let description = "An operation that walks a tensor.";
  let methods = [
    InterfaceMethod<"", "::mlir::Value", "getView">,
    InterfaceMethod<"", "::mlir::OperandRange", "getIndices">,
    InterfaceMethod<"", "::mlir::OperandRange", "getLimits">,
    InterfaceMethod<"The tile that is moved.", "::mlir::Type", "getShape">
  ];
}

def Tile_LayoutRule : Tile_Interface<"LayoutOpInterface"> {
  let description = "An operation that takes an operand in another layout than its result's.";
  let methods = [
    InterfaceMethod<"The tile in whose layout it takes `operand`, or null for the usual one of the operand's axes.",
                    "::mlir::Value", "getModel", (ins "::mlir::OpOperand&":$operand)>
  ];
}

def Tile_Cost : Tile_Interface<"CostOpInterface"> {
  let description = "An operation that the CUDA cores run on each element of a tile.";
  let methods = [
    InterfaceMethod<"That tile.", "::mlir::Type", "getShape">,
    InterfaceMethod<"For each element, roughly.", "int", "getInstructions">
  ];
}

def Tile_TeamMember : Tile_Interface<"TeamOpInterface"> {
  let description = "An operation that only one runs, where several teams compute.";
  let methods = [
    InterfaceMethod<"", "int", "getTeamIndex", (ins), "", "return $_op.getTeam().value_or(0);">,
    InterfaceMethod<"", "void", "setTeam", (ins "::std::optional<uint32_t>":$team)>
  ];
}

#endif
