"""The graph builder. graph.pyi has its types, and <kiln/graph.h> describes each operation."""

from ._core import graph as _graph

__all__ = [name for name in dir(_graph) if not name.startswith("_")]
globals().update({name: getattr(_graph, name) for name in __all__})
