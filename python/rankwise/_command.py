"""Starts the `rankwise` command that a wheel holds."""

import os
import signal
import sys
from typing import NoReturn

from rankwise import _libraries


def main() -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    program = _libraries.GPU_FOLDER.parent / "rankwise"
    # `run` needs no GPU, and its ranks would inherit the search path.
    if _libraries.gpu_search_path is not None and sys.argv[1:2] in (["info"], ["bench"]):
        program = _libraries.GPU_FOLDER / "rankwise"
        folders = [*map(str, _libraries.gpu_search_path), os.environ.get("LD_LIBRARY_PATH", "")]
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    os.execv(program, [str(program), *sys.argv[1:]])
