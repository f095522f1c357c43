"""What Rankwise raises. An error that has a builtin's name is that builtin too."""

import builtins


class Error(Exception):
    """The base of all of Rankwise's errors."""

    __module__ = "rankwise"

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "rankwise"  # As tracebacks show it.


class TypeError(Error, builtins.TypeError):
    """An argument or option has the wrong type or dtype."""


class ValueError(Error, builtins.ValueError):
    """An argument or option has the right type and a value that is not allowed."""


class IOError(Error, OSError):
    """A file or folder cannot be used."""


class RuntimeError(Error, builtins.RuntimeError):
    """A call cannot be carried out."""


class MismatchError(RuntimeError):
    """Ranks disagree on a call."""


class TimeoutError(RuntimeError, builtins.TimeoutError):
    """A call has waited longer than its group's timeout."""


class PeerError(RuntimeError):
    """A rank that a call needs has left, failed or died."""
