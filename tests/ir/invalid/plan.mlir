// RUN: kiln-opt --split-input-file --verify-diagnostics %s

// expected-error @+1 {{a pair is a cluster of 2x1}}
tile.kernel "k" [] axes [] attributes {phase = #tile.phase<pair = true>} {
^entry:
}

// -----

// expected-error @+1 {{a spread needs work = grid}}
tile.kernel "k" [] axes [] attributes {phase = #tile.phase<spread = 2>} {
^entry:
}

// -----

// expected-error @+1 {{splits go with work = splitk}}
tile.kernel "k" [] axes [] attributes {phase = #tile.phase<work = splitk>} {
^entry:
}

// -----

// expected-error @+1 {{a loop needs a stage, and two to take turns}}
tile.kernel "k" [] axes [] attributes {loops = [#tile.loop<axis = "k", turns = true>]} {
^entry:
}

// -----

// expected-error @+1 {{has a cluster, but no warps that load for it}}
tile.kernel "k" [] axes [] attributes {phase = #tile.phase<clusterRows = 2>} {
^entry:
}

// -----

// expected-error @+1 {{plans a loop along "k", which is no axis}}
tile.kernel "k" [] axes [] attributes {loops = [#tile.loop<axis = "k">]} {
^entry:
}

// -----

!a = !tile.of<[m, k], bf16>
!b = !tile.of<[n, k], bf16>
!c = !tile.of<[m, n], f32>

tile.kernel "k" ["a", "b", "c"] axes [] attributes {team = #tile.team<warps = 8>} {
^entry(%a: !a, %b: !b, %c: !c):
  // expected-error @+1 {{must be shared by all 8 warps of its team}}
  %d = tile.mma wgmma %a, %b, %c ["m", "n", "k"] {plan = #tile.mma<rows = 4>} : !a, !b, !c
}

// -----

// expected-error @+1 {{several teams need warps that load for them}}
tile.kernel "k" [] axes [] attributes {team = #tile.team<count = 2>} {
^entry:
}

// -----

// expected-error @+1 {{pages go by TMA, and have a multiple of 8 rows}}
tile.kernel "k" [] axes [] attributes {transfer = #tile.transfer<path = threads, rows = 16>} {
^entry:
}
