"""This process's options. Each comes from code, else from RANKWISE_<NAME>, else is the default."""

from rankwise._core import GRAPH_MODE, PYNATIVE_MODE, get_context, reset_context, set_context

__all__ = ["GRAPH_MODE", "PYNATIVE_MODE", "get_context", "reset_context", "set_context"]
