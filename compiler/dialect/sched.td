// The scheduled level: which warps do what, and the channels through which they hand data to each other.
#ifndef KILN_SCHED_TD
#define KILN_SCHED_TD

include "compiler/dialect/tile.td"

def Sched_Dialect : Dialect {
  let name = "sched";
  let cppNamespace = "::kiln::compiler::sched";
  let useDefaultTypePrinterParser = 1;
}

def Sched_Space : Kiln_Enum<"Space", ["shared", "tensor", "response"], "::kiln::compiler::sched">;

// What writes a channel's slots, or reads them.
def Sched_Agent : Kiln_Enum<"Agent", ["threads", "cp_async", "tma", "wgmma", "tcgen05", "launch_control"],
                            "::kiln::compiler::sched">;

// How a buffer lies in shared memory: see `SharedLayout`.
def Sched_Arrangement : Kiln_Enum<"Arrangement", ["swizzled", "plain", "scales", "shifted"],
                                  "::kiln::compiler::sched">;

def Sched_BufferType : TypeDef<Sched_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "A matrix in one slot of a channel. In shared memory, its columns are contiguous.";
  let parameters = (ins EnumParameter<Sched_Space>:$space, "::mlir::StringAttr":$rowAxis, "int":$rows,
                        "::mlir::StringAttr":$columnAxis, "int":$columns, "::mlir::Type":$element,
                        DefaultValuedParameter<"Arrangement", "Arrangement::swizzled">:$arrangement);
  let builders = [TypeBuilder<(ins "Space":$space, "::mlir::StringAttr":$rowAxis, "int":$rows,
                                   "::mlir::StringAttr":$columnAxis, "int":$columns, "::mlir::Type":$element), [{
    return $_get($_ctxt, space, rowAxis, rows, columnAxis, columns, element, Arrangement::swizzled);
  }]>];
  let assemblyFormat = [{
    `<` $space `,` $rowAxis $rows `,` $columnAxis $columns `,` $element (`,` $arrangement^)? `>`
  }];
}

def Sched_ChannelType : TypeDef<Sched_Dialect, "Channel"> {
  let mnemonic = "channel";
}

class Sched_Op<string mnemonic, list<Trait> traits = []> : Op<Sched_Dialect, mnemonic, traits>;

def Sched_Channel : Type<Sched_ChannelType.predicate, "channel", "::mlir::Type">,
                    BuildableType<"$_builder.getType<::kiln::compiler::sched::ChannelType>()">;

def Sched_ChannelOp : Sched_Op<"channel"> {
  let summary = "A ring of slots between a producer and its consumers.";
  let description = [{
    The producer acquires, fills and commits slots in order; a consumer waits for them and releases them in the
    same order. Each side's slot and phase run on across loops. With `clustered`, any CTA of the cluster may
    fill this CTA's slots.

    `arrivals` are the counts of each slot's full and empty mbarriers. A channel without them stays within one
    role and uses that role's barrier. `offset` and `barriers` are addresses in shared memory, or a column of
    tensor memory. A channel for a computed operand lies `pooled` bytes into the pool, where others may follow it.

    `teams` has a bit for each team that uses it, and `producer` names the explicit role that fills it.
  }];
  let arguments = (ins StrAttr:$title, ConfinedAttr<I32Attr, [IntPositive]>:$slots, TypeArrayAttr:$buffers,
                       Sched_Agent:$writer, Sched_Agent:$reader, UnitAttr:$clustered,
                       OptionalAttr<DenseI32ArrayAttr>:$arrivals, OptionalAttr<I32Attr>:$offset,
                       OptionalAttr<I32Attr>:$barriers, OptionalAttr<I32Attr>:$pooled,
                       OptionalAttr<StrAttr>:$producer, DefaultValuedOptionalAttr<I32Attr, "1">:$teams);
  let results = (outs Sched_Channel:$result);
  let assemblyFormat = "$title $slots `x` $buffers `from` $writer `to` $reader attr-dict";
  let hasVerifier = 1;
}

class Sched_TakeOp<string mnemonic, dag more = (ins)> : Sched_Op<mnemonic> {
  let arguments = !con((ins Sched_Channel:$channel), more);
  let results = (outs Variadic<Sched_BufferType>:$buffers);
  let assemblyFormat = "$channel attr-dict `:` qualified(type($buffers))";
  let hasVerifier = 1;
}

class Sched_SignalOp<string mnemonic> : Sched_Op<mnemonic> {
  let arguments = (ins Sched_Channel:$channel);
  let assemblyFormat = "$channel attr-dict";
}

def Sched_AcquireOp : Sched_TakeOp<"acquire", (ins UnitAttr:$free)> {
  let summary = "Waits until the next slot is empty. With `free`, an earlier barrier has shown that it is.";
}

def Sched_CommitOp : Sched_SignalOp<"commit"> {
  let summary = "Hands the acquired slot to the consumers, once what fills it has finished.";
}

def Sched_SkipOp : Sched_SignalOp<"skip"> {
  let summary = "Stands where a loop has nothing left to commit, so that `cp.async` groups keep their count.";
}

def Sched_WaitOp : Sched_TakeOp<"wait", (ins DefaultValuedOptionalAttr<I32Attr, "0">:$ahead)> {
  let summary = "Waits until the next slot is full. The role has made at least `ahead` later commits or skips.";
}

def Sched_ReleaseOp : Sched_SignalOp<"release"> {
  let summary = "Hands the oldest slot that this consumer holds back to the producer.";
}

def Sched_CopyOp : Sched_Op<"copy", [SameVariadicOperandSize, Tile_Access]> {
  let summary = "A `tile.load` into an acquired buffer.";
  let description = [{
    `multicast` lists the cluster's axes along which CTAs want the same tile; each then fetches a share.
    Threads that copy do so in the layout of `shape`.

    With `rows`, TMA makes it in pages of that many. After `cut-pages` it is one page, which goes to the buffer's
    rows from `first` on. If it is `cut`, only the device knows the limit of its rows.
  }];
  let arguments = (ins Tile_ViewType:$view, Variadic<Tile_Index>:$indices, Variadic<I32>:$limits,
                       Tile_Value:$fill, Sched_BufferType:$buffer, TypeAttrOf<Tile_TileType>:$shape,
                       DefaultValuedOptionalAttr<DenseI32ArrayAttr, "{}">:$multicast,
                       DefaultValuedOptionalAttr<I32Attr, "0">:$rows, DefaultValuedOptionalAttr<I32Attr, "0">:$first,
                       UnitAttr:$cut);
  let assemblyFormat = [{
    $view `[` $indices `]` `below` `[` $limits `]` `else` $fill `to` $buffer `as` $shape attr-dict `:`
    qualified(type($view)) `[` type($indices) `]` `,` type($fill) `,` qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def Sched_PrefetchOp : Sched_Op<"prefetch", [SameVariadicOperandSize, Tile_Access]> {
  let summary = "Asks L2 for what a load or a copy will read. L2 is coherent, so this needs no ordering.";
  let description = [{
    `staged` marks that of a copy, which the role that loads makes. With a `buffer`, TMA makes it.
  }];
  let arguments = (ins Tile_ViewType:$view, Variadic<Tile_Index>:$indices, Variadic<I32>:$limits, TypeAttr:$shape,
                       UnitAttr:$staged, OptionalAttr<TypeAttrOf<Sched_BufferType>>:$buffer,
                       OptionalAttr<StrAttr>:$producer,
                       DefaultValuedOptionalAttr<DenseI32ArrayAttr, "{}">:$multicast);
  let assemblyFormat = [{
    $view `[` $indices `]` `below` `[` $limits `]` `as` $shape attr-dict `:`
    qualified(type($view)) `[` type($indices) `]`
  }];
}

def Sched_KeepOp : Sched_Op<"keep"> {
  let summary = "Puts a tile into one of `slots` in shared memory, where each thread has room of its own.";
  let description = [{ `shelf` is the number of those slots, and after `allocate-memory` their address. }];
  let arguments = (ins Tile_TileType:$value, I32:$slot, I32Attr:$slots, I32Attr:$shelf);
  let assemblyFormat = "$value `on` $shelf `[` $slot `of` $slots `]` attr-dict `:` qualified(type($value))";
}

def Sched_RecallOp : Sched_Op<"recall", [Tile_Computed]> {
  let summary = "Reads what `keep` put there.";
  let arguments = (ins I32:$slot, I32Attr:$shelf);
  let results = (outs Tile_TileType:$result);
  let assemblyFormat = "$shelf `[` $slot `]` attr-dict `:` qualified(type($result))";
}

def Sched_WriteOp : Sched_Op<"write"> {
  let summary = "Writes a tile from registers into an acquired buffer.";
  let arguments = (ins Tile_TileType:$value, Sched_BufferType:$buffer);
  let assemblyFormat = "$value `to` $buffer attr-dict `:` qualified(type($value)) `,` qualified(type($buffer))";
}

def Sched_FetchOp : Sched_Op<"fetch", [Pure, Tile_Computed]> {
  let summary = "A tile in registers from a load that goes through a channel, and later from that load's buffer.";
  let description = [{
    The source's dense axis runs along the result's axis `columns`, and its other one along `rows`, which may
    be empty. Where it is shorter than the result, each of its elements stands for a run of neighbours.
  }];
  let arguments = (ins AnyType:$source, StrAttr:$rows, StrAttr:$columns);
  let results = (outs Tile_TileType:$result);
  let assemblyFormat = "$source `[` $rows `,` $columns `]` attr-dict `:` type($source) `->` qualified(type($result))";
  let hasVerifier = 1;
}

def Sched_UnshiftOp : Sched_Op<"unshift", [Pure, Tile_Computed]> {
  let summary = "A tile in registers from a load that goes through a `shifted` buffer, and later from that buffer.";
  let description = [{
    Where a row starts in the buffer follows from its address in `view`. The tile's first element is at `corner`,
    and its rows run along that tensor's `dimension`.
  }];
  let arguments = (ins AnyType:$source, Tile_ViewType:$view, Variadic<I32>:$corner, I32Attr:$dimension);
  let results = (outs Tile_TileType:$result);
  let assemblyFormat = [{
    $source `of` $view `[` $corner `]` `down` $dimension attr-dict `:`
    type($source) `,` qualified(type($view)) `->` qualified(type($result))
  }];
}

def Sched_ReadOp : Sched_Op<"read", [Tile_Computed, Tile_TeamMember]> {
  let summary = "Reads an accumulator from tensor memory, or zeros if nothing was `written`.";
  let arguments = (ins Sched_BufferType:$buffer, I1:$written, OptionalAttr<I32Attr>:$team);
  let results = (outs Tile_TileType:$result);
  let assemblyFormat = "$buffer `if` $written attr-dict `:` qualified(type($buffer)) `->` qualified(type($result))";
}

def Sched_MmaIntoOp : Sched_Op<"mma_into"> {
  let summary = "A tcgen05 MMA, which adds to an accumulator in tensor memory or overwrites it.";
  let description = [{ `scales` are none, or those of `a`, those of `b`, and room for both in tensor memory. }];
  let arguments = (ins Sched_BufferType:$a, Sched_BufferType:$b, Sched_BufferType:$acc, I1:$accumulate, StrAttr:$k,
                       Variadic<Sched_BufferType>:$scales);
  let assemblyFormat = [{
    $a `,` $b `,` $acc `along` $k `accumulate` $accumulate attr-dict `:`
    qualified(type($a)) `,` qualified(type($b)) `,` qualified(type($acc))
    (`scaled` $scales^ `:` qualified(type($scales)))?
  }];
  let hasVerifier = 1;
}

def Sched_MmaWaitOp : Sched_Op<"mma_wait"> {
  let summary = "Waits until at most `pending` groups of wgmmas are in flight, and passes on their results.";
  let arguments = (ins I32Attr:$pending, Variadic<Tile_TileType>:$values);
  let results = (outs Variadic<Tile_TileType>:$results);
  let assemblyFormat = "$pending `(` $values `)` attr-dict `:` functional-type($values, $results)";
  let hasVerifier = 1;
}

def Sched_FenceKind : Kiln_Enum<"FenceKind", [
  "team", "async_proxy", "tcgen05_before", "tcgen05_after", "take_turn", "pass_turn", "previous_kernel",
  "next_kernel", "loads"],
  "::kiln::compiler::sched">;

def Sched_FenceOp : Sched_Op<"fence"> {
  let summary = "An ordering that the hardware needs spelled out. `team` is a barrier of the whole role.";
  let description = [{
    `previous_kernel` waits for that kernel's end, and `next_kernel` lets that one start. `loads` binds only
    ptxas, which then issues the loads before it ahead of all math behind it.
  }];
  let arguments = (ins Sched_FenceKind:$kind);
  let assemblyFormat = "$kind attr-dict";
}

def Sched_MarkOp : Sched_Op<"mark"> {
  let summary = "Records for a timeline that the role turns to `activity`, which the kernel's list names.";
  let arguments = (ins I32Attr:$activity);
  let assemblyFormat = "$activity attr-dict";
}

def Sched_RoleOp : Sched_Op<"role", [RecursiveMemoryEffects, NoTerminator, SingleBlock]> {
  let summary = "Code that the warps from `first` on run, beside the other roles.";
  let description = [{
    With `elected`, one thread runs it. `registers` is each thread's budget, or 0 to keep that of the launch.
    Values that cross its threads pass through shared memory at `scratch`.
  }];
  let arguments = (ins StrAttr:$title, I32Attr:$first, ConfinedAttr<I32Attr, [IntPositive]>:$warps,
                       I32Attr:$registers, UnitAttr:$elected, DefaultValuedOptionalAttr<I32Attr, "0">:$scratch);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$title `first` $first `warps` $warps `registers` $registers attr-dict-with-keyword $region";
  let hasVerifier = 1;
}

class Sched_NumberOp<string mnemonic, dag inputs = (ins), string format = ""> : Sched_Op<mnemonic, [Pure]> {
  let arguments = inputs;
  let results = (outs I32:$result);
  let assemblyFormat = format # " attr-dict";
}

def Sched_WorkerOp : Sched_NumberOp<"worker"> {
  let summary = "This cluster's index in the grid.";
}

def Sched_WorkersOp : Sched_NumberOp<"workers"> {
  let summary = "The number of clusters in the grid.";
}

def Sched_RankOp : Sched_NumberOp<"rank", (ins I32Attr:$axis), "$axis"> {
  let summary = "This CTA's position along one of the cluster's two axes.";
}

def Sched_PlaceOp : Sched_NumberOp<"place", (ins I32:$position, I32:$count), "$position `of` $count"> {
  let summary = "`position`, marked as the tile's along one axis of the domain, for `prefetch-loads`.";
}

def Sched_RequestTileOp : Sched_Op<"request_tile"> {
  let summary = "Asks launch control to cancel a cluster that has not started, with the answer into `buffer`.";
  let arguments = (ins Sched_BufferType:$buffer);
  let assemblyFormat = "$buffer attr-dict `:` qualified(type($buffer))";
}

def Sched_NextTileOp : Sched_Op<"next_tile"> {
  let summary = "The cancelled cluster's index, or -1 if there was none.";
  let arguments = (ins Sched_BufferType:$buffer);
  let results = (outs I32:$result);
  let assemblyFormat = "$buffer attr-dict `:` qualified(type($buffer))";
}

def Sched_SavePartialOp : Sched_Op<"save_partial", [DeclareOpInterfaceMethods<Tile_LayoutRule>]> {
  let summary = "Writes a piece's result to a slot of the workspace, `offset` bytes into it.";
  let description = [{ Each thread saves its registers, unless the tile is to lie there `row_major`. }];
  let arguments = (ins Tile_Value:$value, I32:$slot, I32Attr:$offset, UnitAttr:$row_major);
  let assemblyFormat = "$value `to` $slot `+` $offset attr-dict `:` type($value)";
}

def Sched_LoadPartialOp : Sched_Op<"load_partial", [Tile_Computed]> {
  let summary = "Reads what `save_partial` wrote.";
  let arguments = (ins I32:$slot, I32Attr:$offset, UnitAttr:$row_major);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = "$slot `+` $offset attr-dict `:` type($result)";
}

def Sched_StackPartialsOp : Sched_Op<"stack_partials", [Tile_Computed]> {
  let summary = "Reads the row-major results of `count` slots, from `slot` on, one behind the other along `axis`.";
  let description = [{ Past `count`, it gives what changes no reduction by `function`. }];
  let arguments = (ins I32:$slot, I32:$count, I32Attr:$offset, StrAttr:$axis, Tile_Function:$function);
  let results = (outs Tile_TileType:$result);
  let assemblyFormat = "$function $count `from` $slot `+` $offset `along` $axis attr-dict `:` qualified(type($result))";
}

def Sched_ArriveOp : Sched_Op<"arrive", [Tile_Computed]> {
  let summary = "Counts a piece as saved. True for the last of `pieces`, which leaves the counter at zero.";
  let description = [{ With `only_if_last`, the piece has saved nothing, and counts only if all others have. }];
  let arguments = (ins I32:$counter, I32:$pieces, UnitAttr:$only_if_last);
  let results = (outs I1:$result);
  let assemblyFormat = "$counter `of` $pieces attr-dict";
}

def Sched_PackOp : Sched_Op<"pack", [Pure, AllTypesMatch<["value", "result"]>]> {
  let summary = "An MMA's left operand, put into the instruction's registers here instead of at the MMA.";
  let arguments = (ins Tile_TileType:$value, StrAttr:$m, StrAttr:$k);
  let results = (outs Tile_TileType:$result);
  let assemblyFormat = "$value `[` $m `,` $k `]` attr-dict `:` qualified(type($value))";
}

def Sched_SendOp : Sched_Op<"send", [DeclareOpInterfaceMethods<Tile_LayoutRule>]> {
  let summary = "Writes a value into one of a mailbox's `slots`, in each of the cluster's first `ctas` CTAs.";
  let description = [{
    A mailbox is filled once. `mailbox` is its number, and after `allocate-memory` its address in shared memory.
  }];
  let arguments = (ins Tile_Value:$value, I32:$slot, I32Attr:$slots, I32Attr:$ctas, I32Attr:$mailbox);
  let assemblyFormat = "$value `to` $mailbox `[` $slot `of` $slots `]` `in` $ctas attr-dict `:` type($value)";
}

def Sched_ReceiveOp : Sched_Op<"receive", [Tile_Computed]> {
  let summary = "Waits until this CTA's mailbox is full, unless it is known to be `full`, and reads one slot.";
  let arguments = (ins I32:$slot, I32Attr:$mailbox, UnitAttr:$full);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = "$mailbox `[` $slot `]` attr-dict `:` type($result)";
}

#endif
