"""Starts the `rankwise` command that a wheel holds."""

import os
import signal
import sys
from typing import NoReturn

from rankwise import _core


def main() -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(_core.__file__), "rankwise")
    os.execv(program, [program, *sys.argv[1:]])
