// The plan: every decision of the planner's, as attributes that the passes obey. `compiler/plan/plan.h` holds the
// same as plain numbers, and docs/schedules.md says what each means.
#ifndef KILN_PLAN_TD
#define KILN_PLAN_TD

// In the order of the planner's enumerations.
def Tile_Work : Kiln_Enum<"Work", ["grid", "persistent", "clc", "splitk", "streamk"], "::kiln::compiler::tile">;
def Tile_Path : Kiln_Enum<"Path", ["direct", "tma", "threads", "shifted", "flat"], "::kiln::compiler::tile">;

class Tile_Number<string usual> : DefaultValuedParameter<"int", usual>;
def Tile_Switch : DefaultValuedParameter<"bool", "false">;

class Tile_PlanAttr<string name, string word> : AttrDef<Tile_Dialect, name> {
  let mnemonic = word;
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def Tile_PhaseAttr : Tile_PlanAttr<"Phase", "phase"> {
  let summary = "How the tiles of one `tiles` loop are dealt to CTAs, and how they meet memory.";
  let parameters = (ins DefaultValuedParameter<"Work", "Work::persistent">:$work, Tile_Number<"0">:$splits,
                        Tile_Number<"1">:$group, Tile_Number<"1">:$clusterRows, Tile_Number<"1">:$clusterColumns,
                        Tile_Switch:$pair, Tile_Number<"1">:$spread, Tile_Number<"0">:$sms, Tile_Switch:$dependent,
                        Tile_Number<"0">:$keep, Tile_Number<"0">:$prefetch, Tile_Switch:$stream,
                        Tile_Switch:$invariant);
  let extraClassDeclaration = [{
    /// CTAs of a cluster along the domain's last axis but one (0) or its last (1), and in all.
    int clusterSide(std::size_t side) const { return side == 0 ? getClusterRows() : getClusterColumns(); }
    int clusterSize() const { return getClusterRows() * getClusterColumns() * getSpread(); }
    bool splitsLoop() const { return getWork() == Work::splitk || getWork() == Work::streamk; }
  }];
}

def Tile_TeamAttr : Tile_PlanAttr<"Team", "team"> {
  let summary = "The `count` teams of `warps` that compute on a tile. With `specialize`, other warps load for them.";
  let description = [{
    Without `hoist`, each trip of a loop derives the thread's coordinates from its index again.
  }];
  let parameters = (ins Tile_Number<"4">:$warps, Tile_Switch:$specialize,
                        DefaultValuedParameter<"bool", "true">:$hoist, Tile_Number<"1">:$count);
}

def Tile_LoopAttr : Tile_PlanAttr<"Loop", "loop"> {
  let summary = "How the loop along `axis` is pipelined.";
  let parameters = (ins "::mlir::StringAttr":$axis, Tile_Number<"1">:$stages, Tile_Switch:$overlap,
                        Tile_Switch:$turns);
}

def Tile_MmaAttr : Tile_PlanAttr<"Mma", "mma"> {
  let summary = "How the team runs one MMA: its warps stand in `rows` by `columns` over the result.";
  let description = [{
    With `swap`, the transposed product is computed, and the rest speaks of that. A computed operand with an
    offset goes through shared memory, at that place in the pool that all of them share. It lies along k there,
    unless it is turned. With `shifted`, the left operand is loaded through shifted rows into registers.
  }];
  let parameters = (ins "int":$rows, Tile_Number<"1">:$columns, Tile_Switch:$swap, Tile_Number<"-1">:$leftOffset,
                        Tile_Number<"-1">:$rightOffset, Tile_Switch:$leftTurned, Tile_Switch:$rightTurned,
                        Tile_Switch:$shifted);
}

def Tile_TransferAttr : Tile_PlanAttr<"Transfer", "transfer"> {
  let summary = "How a load or a store goes: `direct` between memory and registers, or else through shared memory.";
  let description = [{
    A load that is `fetched` comes through a ring for the math on it, too. With `rows`, TMA makes it in pages of
    that many.
  }];
  let parameters = (ins "Path":$path, Tile_Switch:$fetched, Tile_Number<"0">:$rows);
}

#endif
