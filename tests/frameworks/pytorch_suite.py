"""Runs the distributed suite that is installed with PyTorch, and prints each test's outcome.

    pytorch_suite.py FOLDER [TEST...]

The suite asks for Gloo, so that none of Gloo's tests and none of the profiler's assertions is left
out. RANKWISE_TORCH decides which backend it gets. Ranks are forked, since importing PyTorch anew
for each would take most of an hour.
"""

import gc
import multiprocessing
import os
import signal
import sys
import time
import unittest
from pathlib import Path

RANKS = 3
SECONDS_FOR_A_TEST = 60

os.environ |= {"BACKEND": "gloo", "WORLD_SIZE": str(RANKS), "MASTER_ADDR": "127.0.0.1"}

import torch.distributed as dist
from torch.testing._internal import common_distributed
from torch.testing._internal.distributed import distributed_test


class Suite(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def run_test(self, name, pipe):
        is_ours = dist.get_backend_impl().name() == "rankwise"
        assert is_ours == (os.environ["RANKWISE_TORCH"] == "replace")
        super().run_test(name, pipe)


def be_rank(rank, name, folder):
    log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(log, stream)
    signal.alarm(SECONDS_FOR_A_TEST)
    ends = multiprocessing.Pipe()  # The suite listens on one, and both must stay open.
    Suite._run(rank, name, str(folder / "store"), ends[0])


def outcome_of(name, folder):
    for part in ("barrier", "test_dir", "init_dir"):
        (folder / part).mkdir(parents=True)
    os.environ |= {"TEMP_DIR": str(folder), "INIT_METHOD": f"file://{folder}/init_dir/store"}
    running = set()
    for rank in range(RANKS):
        if (process := os.fork()) == 0:
            be_rank(rank, name, folder)
        running.add(process)

    skips = {skip.exit_code for skip in common_distributed.TEST_SKIPS.values()}
    statuses = []
    while running:
        process, status = os.wait()
        running.discard(process)
        statuses.append(os.waitstatus_to_exitcode(status))
        if statuses[-1] != 0:  # The others would wait for it.
            for other in running:
                os.kill(other, signal.SIGKILL)
    first = next((status for status in statuses if status != 0), 0)
    return "passed" if first == 0 else "skipped" if first in skips else "failed"


def main(folder, *names):
    gc.freeze()  # Or each rank would take a second to collect PyTorch's objects as it ends.
    for name in names or unittest.defaultTestLoader.getTestCaseNames(Suite):
        test = getattr(Suite, name)
        if getattr(test, "_skipped_reason", None) or getattr(test, "__unittest_skip__", False):
            continue
        start = time.monotonic()
        outcome = outcome_of(name, Path(folder).resolve() / name)
        print(name, outcome, f"{time.monotonic() - start:.1f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
