// The graph level: operations on whole tensors of known shapes. A graph is the body of a module.
#ifndef KILN_GRAPH_TD
#define KILN_GRAPH_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Graph_Dialect : Dialect {
  let name = "graph";
  let cppNamespace = "::kiln::graph::ir";
  let useDefaultAttributePrinterParser = 1;
  let extraClassDeclaration = "Session session;";
}

def Graph_Function : AttrParameter<"::kiln::graph::Function", "a function"> {
  let parser = "parse_function($_parser)";
  let printer = "$_printer << ::llvm::StringRef(name_of($_self))";
}

def Graph_StepAttr : AttrDef<Graph_Dialect, "Step"> {
  let mnemonic = "step";
  let summary = "One function of a chain, rounded to a type. A chain numbers its inputs, and then its steps.";
  let parameters = (ins Graph_Function:$function, ArrayRefParameter<"int">:$arguments, "::mlir::Type":$element);
  let assemblyFormat = "`<` $function `` `(` $arguments `)` `:` $element `>`";
}

def Graph_ChainAttr : ArrayOfAttr<Graph_Dialect, "Chain", "chain", "::kiln::graph::ir::StepAttr"> {
  let summary = "Steps, of which the last gives the result.";
  let assemblyFormat = "`[` $value `]`";
}

def Graph_JoinAttr : AttrDef<Graph_Dialect, "Join"> {
  let mnemonic = "join";
  let summary = "The reduction that joins elements.";
  let parameters = (ins Graph_Function:$function);
  let assemblyFormat = "`<` $function `>`";
}

class Graph_Op<string mnemonic, string operands_format> : Op<Graph_Dialect, mnemonic, [Pure]> {
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = operands_format # " attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
  let extraClassDefinition = "::mlir::LogicalResult $cppClass::verify() { return verify_node(*this); }";
}

def Graph_InputOp : Graph_Op<"input", ""> {
  let summary = "The graph's input at a position.";
  let arguments = (ins I64Attr:$position);
  let assemblyFormat = "$position attr-dict `:` type($result)";
}

def Graph_OutputOp : Op<Graph_Dialect, "output"> {
  let summary = "The graph's outputs, in order.";
  let arguments = (ins Variadic<AnyStaticShapeTensor>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

def Graph_ConstantOp : Op<Graph_Dialect, "constant", [Pure, AllTypesMatch<["value", "result"]>]> {
  let summary = "A constant whose elements are written out.";
  let arguments = (ins ElementsAttr:$value);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = "attr-dict $value";
}

def Graph_WeightOp : Graph_Op<"weight", ""> {
  let summary = "A constant that is kept outside the IR. Weights with one key are equal.";
  let arguments = (ins StrAttr:$key);
  let assemblyFormat = "$key attr-dict `:` type($result)";
}

def Graph_PointwiseOp : Graph_Op<"pointwise", "$inputs $chain"> {
  let summary = "A chain for each element of its inputs, which broadcast as in NumPy.";
  let description = [{ SiLU: `graph.pointwise %x [<sigmoid(0) : f32>, <multiply(0, 1) : f32>]` }];
  let arguments = (ins Variadic<AnyStaticShapeTensor>:$inputs, Graph_ChainAttr:$chain);
}

def Graph_ReduceOp : Graph_Op<"reduce", "$inputs `along` $axes $chain"> {
  let summary = "A chain whose steps may also reduce along `axes`.";
  let description = [{
    The inputs broadcast to a domain. The result has its shape, or that shape with size 1 along `axes`.
    `graph.reduce %x along [1] [<sum(0) : f32>, <divide(0, 1) : f32>]` divides each row by its sum.
  }];
  let arguments = (ins Variadic<AnyStaticShapeTensor>:$inputs, DenseI64ArrayAttr:$axes, Graph_ChainAttr:$chain);
}

def Graph_DotOp : Graph_Op<"dot", "$a `,` $b (`,` $extras^)? (`parts` $parts^)? (`then` $chain^)?"> {
  let summary = "A matrix product, whose leading dimensions broadcast, and its epilogue.";
  let description = [{
    `a` is converted to the type of `b`, and floats are summed in fp32. The chain's inputs are that sum and then
    `extras`: `graph.dot %x, %w, %bias then [<add(0, 1) : f32>]`. With `parts`, the columns fall into that many
    equal runs. The result is as wide as one, and the chain's first inputs are the sums of all.
  }];
  let arguments = (ins AnyStaticShapeTensor:$a, AnyStaticShapeTensor:$b, Variadic<AnyStaticShapeTensor>:$extras,
                       DefaultValuedAttr<I64Attr, "1">:$parts,                        OptionalAttr<Graph_ChainAttr>:$chain);
}

// Up to graph.bag, the operations below have an epilogue as graph.dot has. Its operands come after their own.
def Graph_AttentionOp : Graph_Op<"attention",
    "$inputs `own` $own `undefined` $undefined (`scores` $scores^)? (`then` $chain^)?"> {
  let summary = "softmax(scores(q k)) v, for its first three inputs. The scores are never stored.";
  let description = [{
    `scores` is the epilogue of the first product, and takes the other inputs below `own`. `undefined` says what a row
    without a softmax gives: 0 is NaN, 1 is zeros if all its scores are -infinity, and 2 is zeros.
  }];
  let arguments = (ins Variadic<AnyStaticShapeTensor>:$inputs, I64Attr:$own, I64Attr:$undefined,
                       OptionalAttr<Graph_ChainAttr>:$scores, OptionalAttr<Graph_ChainAttr>:$chain);
}

class Graph_WindowOp<string mnemonic> : Graph_Op<mnemonic, [{
    $inputs `size` $size `stride` $stride `dilation` $dilation `padding` $padding (`by` $join^)? (`then` $chain^)?}]> {
  let arguments = (ins Variadic<AnyStaticShapeTensor>:$inputs, DenseI64ArrayAttr:$size, DenseI64ArrayAttr:$stride,
                       DenseI64ArrayAttr:$dilation, DenseI64ArrayAttr:$padding, OptionalAttr<Graph_JoinAttr>:$join,
                       OptionalAttr<Graph_ChainAttr>:$chain);
}

def Graph_ConvOp : Graph_WindowOp<"conv"> {
  let summary = "Convolves images [batch, channels, sides...] with a filter [outputs, channels of a group, size...].";
  let description = [{
    `padding` lies before the first pixel, and the result's shape gives the window's places. Floats are summed in fp32.
    Shapes are channels-first. In memory the channels come last, wherever Kiln chooses the strides.
  }];
}

def Graph_PoolOp : Graph_WindowOp<"pool"> {
  let summary = "Joins the pixels that a window covers, in each channel. Padding takes no part.";
}

class Graph_AxesOp<string mnemonic> : Graph_Op<mnemonic, "$inputs `along` $axes (`by` $join^)? (`then` $chain^)?"> {
  let arguments = (ins Variadic<AnyStaticShapeTensor>:$inputs, DenseI64ArrayAttr:$axes,
                       OptionalAttr<Graph_JoinAttr>:$join, OptionalAttr<Graph_ChainAttr>:$chain);
}

def Graph_TakeOp : Graph_AxesOp<"take"> {
  let summary = "Reads a source at an index for each of `axes`. The indices and its other axes broadcast to the result.";
  let description = [{
    `graph.take %x, %i along [1]` is `y[a, b] = x[a, i[a, b]]`. A negative index counts from the end, and one that is
    out of range reads 0.
  }];
}

def Graph_BagOp : Graph_AxesOp<"bag"> {
  let summary = "Joins several weighted takes, as an interpolation or a bag of embeddings does.";
  let description = [{
    Its inputs are the source, an index for each of `axes`, as many weights, `begin` and `end`. Indices and weights
    have one more dimension in front, which counts the entries. Each element joins its entries from `begin` up to `end`,
    which are read as the bounds of a slice are.
  }];
}

def Graph_ScatterOp : Graph_AxesOp<"scatter"> {
  let summary = "A target, with updates written to where graph.take would read them, or joined with what is there.";
  let description = [{ Its inputs are the target, the updates, and an index for each of `axes`. }];
}

def Graph_ScanOp : Graph_AxesOp<"scan"> {
  let summary = "Joins each element with those before it along an axis.";
}

def Graph_SortOp : Graph_AxesOp<"sort"> {
  let summary = "The positions of the largest or smallest elements along an axis, in stable order.";
}

def Graph_GatherOp : Graph_Op<"gather", "$source `,` $indices `axis` $axis"> {
  let summary = "Replaces an axis by the dimensions of `indices`. A negative index counts from the end.";
  let arguments = (ins AnyStaticShapeTensor:$source, AnyStaticShapeTensor:$indices, I64Attr:$axis);
}

def Graph_ConcatOp : Graph_Op<"concat", "$parts `axis` $axis"> {
  let summary = "Its parts, one after another along an axis.";
  let arguments = (ins Variadic<AnyStaticShapeTensor>:$parts, I64Attr:$axis);
}

def Graph_CallOp : Graph_Op<"call", "$callee `(` $inputs `)`"> {
  let summary = "A kernel that is kept outside the IR. Its value is the bytes of all that the kernel writes.";
  let arguments = (ins StrAttr:$callee, Variadic<AnyStaticShapeTensor>:$inputs);
}

def Graph_ResultOp : Graph_Op<"result", "$number `of` $call `from` $row"> {
  let summary = "One tensor that a call wrote, which starts at a row of the call's bytes.";
  let arguments = (ins AnyStaticShapeTensor:$call, I64Attr:$number, I64Attr:$row);
}

def Graph_SliceOp : Graph_Op<"slice", "$source `axis` $axis `from` $start (`step` $step^)?"> {
  let summary = "As many elements along an axis as the result has. If it lacks that axis, one.";
  let arguments = (ins AnyStaticShapeTensor:$source, I64Attr:$axis, I64Attr:$start,
                       DefaultValuedAttr<I64Attr, "1">:$step);
}

def Graph_ReshapeOp : Graph_Op<"reshape", "$source"> {
  let summary = "The same elements in row-major order.";
  let arguments = (ins AnyStaticShapeTensor:$source);
}

def Graph_TransposeOp : Graph_Op<"transpose", "$source $permutation"> {
  let summary = "Dimension i of the result is dimension `permutation[i]` of the source.";
  let arguments = (ins AnyStaticShapeTensor:$source, DenseI64ArrayAttr:$permutation);
}

def Graph_BroadcastOp : Graph_Op<"broadcast", "$source"> {
  let summary = "Repeats the source as NumPy does.";
  let arguments = (ins AnyStaticShapeTensor:$source);
}

#endif
