// The thread level: what one thread does, as `scf`, `arith` and the operations below. It prints as CUDA C++.
#ifndef KILN_THREAD_TD
#define KILN_THREAD_TD

include "compiler/dialect/tile.td"

def Thread_Dialect : Dialect {
  let name = "thread";
  let cppNamespace = "::kiln::compiler::thread";
  let useDefaultTypePrinterParser = 1;
}

def Thread_OpaqueType : TypeDef<Thread_Dialect, "Opaque"> {
  let mnemonic = "c";
  let summary = "A C++ type by its spelling, such as a pointer.";
  let parameters = (ins StringRefParameter<>:$spelling);
  let assemblyFormat = "`<` $spelling `>`";
}

class Thread_Op<string mnemonic, list<Trait> traits = []> : Op<Thread_Dialect, mnemonic, traits>;

def Thread_KernelOp : Thread_Op<"kernel", [IsolatedFromAbove, NoTerminator, SingleBlock]> {
  let summary = "A CUDA kernel.";
  let description = [{
    `prelude` holds the definitions that its calls need, and `features` what the target must have. `launch` is
    the part of the launch description that no parameter holds. ptxas must leave room for `ctas` CTAs on an SM.
  }];
  let arguments = (ins StrAttr:$title, StrAttr:$summary, I32Attr:$threads, I32Attr:$cluster, I32Attr:$sharedBytes,
                       DenseI32ArrayAttr:$features, DictionaryAttr:$launch, StrArrayAttr:$prelude,
                       OptionalAttr<I32Attr>:$ctas);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$title $region attr-dict";
  let hasVerifier = 1;
}

def Thread_ParameterOp : Thread_Op<"parameter", [HasParent<"KernelOp">]> {
  let summary = "A kernel parameter. `source` says how the host makes its value.";
  let arguments = (ins StrAttr:$title, DictionaryAttr:$source);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$title $source attr-dict `:` type($result)";
}

def Thread_VariableOp : Thread_Op<"variable", [MemoryEffects<[MemAlloc]>]> {
  let summary = "A scalar variable or a register array.";
  let arguments = (ins Optional<AnyType>:$initial);
  let results = (outs AnyStaticShapeMemRef:$result);
  let assemblyFormat = "(`=` $initial^ `:` type($initial))? attr-dict `->` type($result)";
}

def Thread_GetOp : Thread_Op<"get", [MemoryEffects<[MemRead]>]> {
  let summary = "Reads a variable. With `reference`, a call may also write it, or take a row of an array.";
  let arguments = (ins AnyStaticShapeMemRef:$variable, Variadic<I32>:$indices, UnitAttr:$reference);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$variable `[` $indices `]` attr-dict `:` type($variable) `->` type($result)";
  let hasVerifier = 1;
}

def Thread_SetOp : Thread_Op<"set", [MemoryEffects<[MemWrite]>]> {
  let arguments = (ins AnyStaticShapeMemRef:$variable, Variadic<I32>:$indices, AnyType:$value);
  let assemblyFormat = "$variable `[` $indices `]` `=` $value attr-dict `:` type($variable) `,` type($value)";
  let hasVerifier = 1;
}

def Thread_CallOp : Thread_Op<"call"> {
  let summary = "Calls a function of the prelude or of CUDA for its effect.";
  let arguments = (ins StrAttr:$callee, Variadic<AnyType>:$inputs);
  let results = (outs Optional<AnyType>:$result);
  let assemblyFormat = "$callee `(` $inputs `)` attr-dict `:` functional-type($inputs, results)";
}

def Thread_ExpressionOp : Thread_Op<"expression", [Pure]> {
  let summary = "A C++ expression without effects, in which `$0`, `$1`, ... stand for the operands.";
  let arguments = (ins StrAttr:$text, Variadic<AnyType>:$inputs);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$text `(` $inputs `)` attr-dict `:` functional-type($inputs, $result)";
}

def Thread_CommentOp : Thread_Op<"comment"> {
  let arguments = (ins StrAttr:$text);
  let assemblyFormat = "$text attr-dict";
}

#endif
