// The tile level: what a kernel computes, on value tiles whose dimensions are named axes.
#ifndef KILN_TILE_TD
#define KILN_TILE_TD

include "compiler/dialect/interfaces.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::kiln::compiler::tile";
  let useDefaultTypePrinterParser = 1;
  let useDefaultAttributePrinterParser = 1;
}

class Kiln_Enum<string name, list<string> cases, string namespace>
    : I32EnumAttr<name, name, !foreach(i, !range(cases), I32EnumAttrCase<cases[i], i>)> {
  let cppNamespace = namespace;
}

def Tile_AxisKind : Kiln_Enum<"AxisKind", ["parallel", "sequential", "fixed"], "::kiln::compiler::tile">;

// Fingerprints hold these by number, so a new one goes at the end.
def Tile_Function : Kiln_Enum<"Function", [
  "broadcast", "cast", "bitcast", "add", "subtract", "multiply", "divide", "remainder", "minimum", "maximum",
  "bit_and", "bit_or", "bit_xor", "shift_left", "shift_right", "less", "less_equal", "equal", "not_equal",
  "where", "unpack", "negate", "abs", "floor", "exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sin", "cos", "tanh",
  "erf", "sigmoid", "cuda", "multiply_add", "fast_divide", "fast_sqrt", "fast_exp", "fast_exp2", "fast_sigmoid",
  "fast_tanh", "fast_sin", "fast_cos", "multiply_high", "random", "exchange", "compare_swap"],
  "::kiln::compiler::tile">;

def Tile_Instruction : Kiln_Enum<"Instruction", ["fma", "sync", "wgmma", "tcgen05"], "::kiln::compiler::tile">;

def Tile_AxisAttr : AttrDef<Tile_Dialect, "Axis"> {
  let mnemonic = "axis";
  let summary = "A dimension of tiles. `size` is 0 until the plan is attached.";
  let parameters = (ins "::mlir::StringAttr":$name, EnumParameter<Tile_AxisKind>:$kind, "int":$size);
  let assemblyFormat = "`<` $name $kind $size `>`";
}

include "compiler/dialect/plan.td"

def Tile_TileType : TypeDef<Tile_Dialect, "Tile"> {
  let mnemonic = "of";
  let summary = "A tile of values, such as `!tile.of<[m, n], f32>`. A register layout is added on the way down.";
  let parameters = (ins ArrayRefParameter<"::mlir::StringAttr">:$axes, "::mlir::Type":$element,
                        "::kiln::compiler::Layout":$layout);
  let hasCustomAssemblyFormat = 1;
}

def Tile_ViewType : TypeDef<Tile_Dialect, "View"> {
  let mnemonic = "view";
  let summary = "A tensor argument, with what the code may assume of it (see `ArgumentClass`).";
  let parameters = (ins "::mlir::Type":$element, "int":$rank, "int":$dense, "int":$alignment,
                        DefaultValuedParameter<"bool", "true">:$whole,
                        DefaultValuedParameter<"bool", "true">:$mappable,
                        DefaultValuedParameter<"bool", "false">:$writable);
  let assemblyFormat = "`<` $element `,` struct($rank, $dense, $alignment, $whole, $mappable, $writable) `>`";
}

def Tile_Value : AnyTypeOf<[Tile_TileType, AnyInteger, AnyFloat]>;
def Tile_Index : AnyTypeOf<[Tile_TileType, I32]>;

class Tile_Op<string mnemonic, list<Trait> traits = []> : Op<Tile_Dialect, mnemonic, traits>;

def Tile_MemoryAttr : AttrDef<Tile_Dialect, "Memory"> {
  let mnemonic = "memory";
  let summary = "What `allocate-memory` has laid out. The address of tensor memory is kept at `tensorAddress`.";
  let parameters = (ins Tile_Number<"0">:$sharedBytes, Tile_Number<"0">:$tensorColumns,
                        Tile_Number<"0">:$tensorAddress, Tile_Number<"0">:$partialBytes);
  let assemblyFormat = "`<` struct(params) `>`";
}

def Tile_KernelOp : Tile_Op<"kernel", [IsolatedFromAbove, NoTerminator, SingleBlock]> {
  let summary = "A kernel. Its block's arguments are the parameters.";
  let description = [{
    The target and the plan are set before the passes that depend on them run. `schedule` is the text that the
    plan stands for, which only the emitted code's first comment quotes. `roles` are those of the explicit level.
  }];
  let arguments = (ins StrAttr:$title, StrArrayAttr:$parameters, TypedArrayAttrBase<Tile_AxisAttr, "axes">:$axes,
                       OptionalAttr<StrAttr>:$target, OptionalAttr<StrAttr>:$schedule,
                       OptionalAttr<Tile_PhaseAttr>:$phase, OptionalAttr<Tile_TeamAttr>:$team,
                       OptionalAttr<TypedArrayAttrBase<Tile_LoopAttr, "loops">>:$loops,
                       OptionalAttr<DictionaryAttr>:$roles, OptionalAttr<Tile_MemoryAttr>:$memory,
                       OptionalAttr<StrArrayAttr>:$activities);
  let regions = (region SizedRegion<1>:$region);
  let builders = [OpBuilder<(ins "::llvm::StringRef":$title, "::mlir::ArrayAttr":$parameters), [{
    build($_builder, $_state, title, parameters, $_builder.getArrayAttr({}), {}, {}, {}, {}, {}, {}, {}, {});
  }]>];
  let assemblyFormat = [{
    $title $parameters `axes` $axes (`for` $target^)? (`with` $schedule^)? attr-dict-with-keyword $region
  }];
  let hasVerifier = 1;
}

def Tile_SizeOp : Tile_Op<"size", [Pure]> {
  let summary = "A tensor's size along one dimension.";
  let arguments = (ins Tile_ViewType:$view, I32Attr:$dimension);
  let results = (outs I32:$result);
  let assemblyFormat = "$view `[` $dimension `]` attr-dict `:` qualified(type($view))";
  let hasVerifier = 1;
}

def Tile_StepOp : Tile_Op<"step", [Pure]> {
  let summary = "The tile size that the schedule gives an axis.";
  let arguments = (ins StrAttr:$axis);
  let results = (outs I32:$result);
  let assemblyFormat = "$axis attr-dict";
}

def Tile_RequireOp : Tile_Op<"require"> {
  let summary = "Refuses a launch in which two sizes differ. `message` has a `{}` for each.";
  let arguments = (ins I32:$left, I32:$right, StrAttr:$message);
  let assemblyFormat = "$left `,` $right `,` $message attr-dict";
}

def Tile_TilesOp : Tile_Op<"tiles", [RecursiveMemoryEffects, NoTerminator, SingleBlock]> {
  let summary = "Runs its body once for each tile of a domain, in any order and on any SM.";
  let description = [{ The block's arguments are the tile's first coordinates. }];
  let arguments = (ins Variadic<I32>:$extents, StrArrayAttr:$axes);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$axes `(` $extents `)` attr-dict-with-keyword $region";
  let hasVerifier = 1;
}

def Tile_RangeOp : Tile_Op<"range", [Pure]> {
  let summary = "The tile `start`, `start + 1`, ... along one axis.";
  let arguments = (ins I32:$start);
  let results = (outs Tile_TileType:$result);
  let assemblyFormat = "$start attr-dict `:` qualified(type($result))";
  let hasVerifier = 1;
}

def Tile_MapOp : Tile_Op<"map", [Pure, DeclareOpInterfaceMethods<Tile_Cost>]> {
  let summary = "Elementwise math. An operand is broadcast along the result's axes that it lacks.";
  let description = [{
    `code` is the user's expression for the function `cuda`. `unpack(x, i, bits)` is the unsigned field of that
    many bits which holds element `i`, counted from the low end of `x` and around. `random` takes two words of a
    seed and four coordinates. `exchange` and `compare_swap` are only for atomics.
  }];
  let arguments = (ins Tile_Function:$function, Variadic<Tile_Value>:$inputs, OptionalAttr<StrAttr>:$code);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = "$function ($code^)? `(` $inputs `)` attr-dict `:` functional-type($inputs, $result)";
  let hasVerifier = 1;
}

def Tile_MaskOp : Tile_Op<"mask", [Pure, AllTypesMatch<["value", "result"]>]> {
  let summary = "`where(keep, value, fill)`, which is skipped when `interior` says that all of `keep` holds.";
  let arguments = (ins Tile_TileType:$value, Tile_Value:$keep, Tile_Value:$fill, I1:$interior);
  let results = (outs Tile_TileType:$result);
  let assemblyFormat = [{
    $value `keep` $keep `else` $fill `unless` $interior attr-dict `:`
    qualified(type($value)) `,` type($keep) `,` type($fill)
  }];
  let hasVerifier = 1;
}

def Tile_ReduceOp : Tile_Op<"reduce", [Pure, Tile_Computed, Tile_KeepsLayout,
                                       DeclareOpInterfaceMethods<Tile_LayoutRule>,
                                       DeclareOpInterfaceMethods<Tile_Cost>]> {
  let summary = "Combines a tile's elements along the axis that the result lacks.";
  let description = [{
    With `within_thread`, each thread combines only its own. With `across_threads`, each gives only its first.
  }];
  let arguments = (ins Tile_Function:$function, Tile_TileType:$value, StrAttr:$axis, UnitAttr:$within_thread,
                       UnitAttr:$across_threads);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = "$function $value `along` $axis attr-dict `:` qualified(type($value)) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_CombineOp : Tile_Op<"combine", [Pure, SingleBlock, Tile_Computed, Tile_KeepsLayout,
                                         DeclareOpInterfaceMethods<Tile_LayoutRule>,
                                         DeclareOpInterfaceMethods<Tile_Cost>]> {
  let summary = "Reduces or scans tiles along `axis`, in order, by the associative function that its block is.";
  let description = [{
    The block takes an earlier element of each tile, then a later one of each. The results are the totals, which
    lack the axis, and with `scan` then the inclusive prefixes. With `backward`, the last element is the earliest.
  }];
  let arguments = (ins Variadic<Tile_TileType>:$values, StrAttr:$axis, UnitAttr:$scan, UnitAttr:$backward);
  let results = (outs Variadic<Tile_Value>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$values `along` $axis attr-dict-with-keyword `:` functional-type($values, $results) $region";
  let hasVerifier = 1;
}

def Tile_SortOp : Tile_Op<"sort", [Pure, Tile_Computed, Tile_KeepsLayout, DeclareOpInterfaceMethods<Tile_LayoutRule>,
                                   DeclareOpInterfaceMethods<Tile_Cost>]> {
  let summary = "The integers of a tile in rising order along `axis`, whose size is a power of two.";
  let arguments = (ins Tile_TileType:$value, StrAttr:$axis);
  let results = (outs Tile_TileType:$result);
  let assemblyFormat = "$value `along` $axis attr-dict `:` qualified(type($value)) `->` qualified(type($result))";
  let hasVerifier = 1;
}

def Tile_HistogramOp : Tile_Op<"histogram", [Pure, Tile_Computed, DeclareOpInterfaceMethods<Tile_LayoutRule>,
                                             DeclareOpInterfaceMethods<Tile_Cost>]> {
  let summary = "For each coordinate of `bins`, the sum along `axis` of the weights whose value is that coordinate.";
  let arguments = (ins Tile_TileType:$value, Tile_Value:$weights, StrAttr:$axis, StrAttr:$bins);
  let results = (outs Tile_TileType:$result);
  let assemblyFormat = [{
    $value `times` $weights `along` $axis `into` $bins attr-dict `:`
    qualified(type($value)) `,` type($weights) `->` qualified(type($result))
  }];
  let hasVerifier = 1;
}

def Tile_SliceOp : Tile_Op<"slice", [Pure, Tile_Computed, DeclareOpInterfaceMethods<Tile_LayoutRule>]> {
  let summary = "Reads a tile at `positions` along `axes`, counted from its corner. Outside it reads 0.";
  let description = [{ The result has the tile's other axes, and those of the positions. }];
  let arguments = (ins Tile_TileType:$value, StrArrayAttr:$axes, Variadic<Tile_Index>:$positions);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = [{
    $value `along` $axes `at` `[` $positions `]` attr-dict `:`
    qualified(type($value)) `[` type($positions) `]` `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_MmaOp : Tile_Op<"mma", [Pure, Tile_Computed, Tile_TeamMember, AllTypesMatch<["acc", "result"]>]> {
  let summary = "`acc[m, n] + a[m, k] * b[k, n]`, summed over k.";
  let description = [{
    Once loads are staged, an operand may be a shared-memory buffer. A wgmma only starts here: its result may
    feed nothing but another one until a `sched.mma_wait` has passed it on.

    `scales` are none, or the loads by which tcgen05 multiplies each block of `a` and of `b` along k.
  }];
  let arguments = (ins AnyType:$a, AnyType:$b, Tile_TileType:$acc, StrAttr:$m, StrAttr:$n, StrAttr:$k,
                       OptionalAttr<Tile_Instruction>:$instruction, Variadic<AnyType>:$scales,
                       OptionalAttr<Tile_MmaAttr>:$plan, OptionalAttr<I32Attr>:$team);
  let results = (outs Tile_TileType:$result);
  let assemblyFormat = [{
    ($instruction^)? $a `,` $b `,` $acc `[` $m `,` $n `,` $k `]` attr-dict `:`
    type($a) `,` type($b) `,` qualified(type($acc)) (`scaled` $scales^ `:` type($scales))?
  }];
  let hasVerifier = 1;
}

class Tile_TransferOp<string mnemonic, list<Trait> traits, string shape>
    : Tile_Op<mnemonic, traits # [Tile_Access]> {
  let extraClassDeclaration = [{
    ::mlir::Type getShape() { return }] # shape # [{.getType(); }
    Path getPath() { return getPlanAttr() ? getPlanAttr().getPath() : Path::direct; }
    bool isFetched() { return getPlanAttr() && getPlanAttr().getFetched(); }
    void setPath(Path path, int rows = 0) { setPlanAttr(TransferAttr::get(getContext(), path, isFetched(), rows)); }
  }];
}

def Tile_LoadOp : Tile_TransferOp<"load", [SameVariadicOperandSize,
                                           DeclareOpInterfaceMethods<MemoryEffectsOpInterface>], "getResult()"> {
  let summary = "Reads `view[indices]`, or `fill` where an index is not in [0, limit).";
  let description = [{
    An index is a scalar or an integer tile. `padded` means that the user asked for the fill, so the tensor's
    sizes need not match the domain. Nor need those of the `shifted` dimensions. `prefetch` and `unchanging` are the user's marks, and a load that is `early`
    comes before the wait for the previous kernel.

    At the explicit level, the role `producer` sends it on `channel`, which has that many `slots`.
  }];
  let arguments = (ins Tile_ViewType:$view, Variadic<Tile_Index>:$indices, Variadic<I32>:$limits,
                       Tile_Value:$fill, UnitAttr:$padded, OptionalAttr<Tile_TransferAttr>:$plan,
                       OptionalAttr<StrAttr>:$channel, OptionalAttr<I32Attr>:$slots, OptionalAttr<StrAttr>:$producer,
                       UnitAttr:$prefetch, UnitAttr:$unchanging, UnitAttr:$early,
                       OptionalAttr<DenseI32ArrayAttr>:$shifted);
  let results = (outs Tile_Value:$result);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$view, "::mlir::ValueRange":$indices,
                                 "::mlir::ValueRange":$limits, "::mlir::Value":$fill, "bool":$padded,
                                 CArg<"TransferAttr", "{}">:$plan), [{
    build($_builder, $_state, type, view, indices, limits, fill, padded, plan, {}, {}, {}, false, false, false, {});
  }]>];
  let assemblyFormat = [{
    $view `[` $indices `]` `below` `[` $limits `]` `else` $fill attr-dict `:`
    qualified(type($view)) `[` type($indices) `]` `,` type($fill) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_StoreOp : Tile_TransferOp<"store", [AttrSizedOperandSegments, MemoryEffects<[MemWrite]>, Tile_Computed,
                                             Tile_TeamMember, DeclareOpInterfaceMethods<Tile_LayoutRule>],
                                   "getValue()"> {
  let summary = "Writes `view[indices]` where each index is in [0, limit), or combines it atomically.";
  let description = [{
    Unless its path is `direct`, the tile goes through a buffer at `offset` in shared memory. An atomic may give the
    `old` elements, and `compare_swap` writes only those that are `expected`.
  }];
  let arguments = (ins Tile_ViewType:$view, Variadic<Tile_Index>:$indices, Variadic<I32>:$limits,
                       Tile_Value:$value, Optional<Tile_Value>:$expected, UnitAttr:$padded,
                       OptionalAttr<Tile_Function>:$atomic, OptionalAttr<Tile_TransferAttr>:$plan, OptionalAttr<I32Attr>:$offset,
                       OptionalAttr<I32Attr>:$team, OptionalAttr<DenseI32ArrayAttr>:$shifted);
  let results = (outs Optional<Tile_Value>:$old);
  let assemblyFormat = [{
    (`atomic` $atomic^)? $value `to` $view `[` $indices `]` `below` `[` $limits `]` attr-dict `:`
    type($value) `,` qualified(type($view)) `[` type($indices) `]` (`if` $expected^ `:` type($expected))?
    (`->` type($old)^)?
  }];
  let hasVerifier = 1;
}

def Tile_ConvertOp : Tile_Op<"convert", [Pure, Tile_Computed]> {
  let summary = "The same tile in another layout.";
  let arguments = (ins Tile_TileType:$value);
  let results = (outs Tile_TileType:$result);
  let assemblyFormat = "$value attr-dict `:` qualified(type($value)) `->` qualified(type($result))";
  let hasVerifier = 1;
}

def Tile_MergeOp : Tile_Op<"merge", [Pure, SingleBlock]> {
  let summary = "Declares how to join the results of two parts of the loop that gave `values`.";
  let description = [{
    The block takes the earlier part's values, then the later part's. If the loop is not split, the results are
    `values`.
  }];
  let arguments = (ins Variadic<Tile_Value>:$values);
  let results = (outs Variadic<Tile_Value>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$values attr-dict-with-keyword `:` functional-type($values, $results) $region";
  let hasVerifier = 1;
}

def Tile_YieldOp : Tile_Op<"yield", [Pure, Terminator, ParentOneOf<["MergeOp", "CombineOp"]>]> {
  let arguments = (ins Variadic<Tile_Value>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

def Tile_AgainOp : Tile_Op<"again", [MemoryEffects<[MemWrite]>]> {
  let summary = "Unless `condition` holds, this trip is the last of the `scf.for` in which it stands.";
  let arguments = (ins I1:$condition);
  let assemblyFormat = "$condition attr-dict";
  let hasVerifier = 1;
}

def Tile_ReportOp : Tile_Op<"report", [MemoryEffects<[MemWrite]>, Tile_TeamMember,
                                       DeclareOpInterfaceMethods<Tile_LayoutRule>]> {
  let summary = "Prints `text` with each element of `value` where `when` holds. If `fatal`, it ends the launch.";
  let arguments = (ins Tile_Value:$when, Variadic<Tile_Value>:$values, StrAttr:$text, UnitAttr:$fatal,
                       OptionalAttr<I32Attr>:$team);
  let assemblyFormat = [{
    $text `(` $values `)` `if` $when attr-dict `:` `(` (`)`) : (type($values)^ `)`)? type($when)
  }];
}

#endif
