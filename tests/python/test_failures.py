"""How jobs end, and what they say. A rank that sleeps for an hour must be ended by the others."""

import re
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

PRELUDE = """\
import atexit, os, signal, sys, threading, time
import numpy as np
import rankwise
def soon(number): threading.Timer(0.3, os.kill, [os.getpid(), number]).start()
"""

# Each is a program, whether it succeeds, and patterns for its output. "#1" stands for the number of
# the line that ends so.
CASES = {
    "mismatch": (
        """
        with rankwise.Job() as job:
            try:
                if job.rank == 0:
                    job.world.all_reduce(np.zeros(3))  #1
                else:
                    job.world.all_reduce_async(np.zeros(4)).wait()  #2
            except rankwise.MismatchError as error:
                print("caught", error, flush=True)
        """,
        False,
        [r"caught .*\n.*float64\[3\]\)  program.py:#1 .*\n.*float64\[4\]\)  program.py:#2 "],
    ),
    "skipped frames": (
        """
        rankwise.skip_frames_in("/library")
        exec(compile("def step(group): group.barrier()", "/library/inner.py", "exec"))
        exec(compile("def other(group): group.all_reduce_value(1)", "/library2/own.py", "exec"))
        job = rankwise.Job()
        (step if job.rank else other)(job.world)  #1
        """,
        False,
        [r"AllReduce.* own.py:1 ", r"Barrier.* program.py:#1 "],
    ),
    "a thread with no line of the user's": (
        """
        from concurrent.futures import ThreadPoolExecutor
        world = rankwise.Job().world
        ThreadPoolExecutor().submit(world.all_reduce, np.zeros(world.rank + 1)).result()  #1
        """,
        False,
        [r"float64\[1\]\)  program.py:#1 "],
    ),
    "timeout": (
        """
        with rankwise.Job() as job:
            job.world.barrier()  #1
            job.world.timeout = 0.5
            time.sleep(3600 * job.rank)
            job.world.all_reduce(np.zeros(3))  #2
        """,
        False,
        ["rankwise.TimeoutError", "program.py:#2", r"rank 1.*program.py:#1"],
    ),
    "exception in a with block": (
        """
        def main():
            with rankwise.Job() as job:
                if job.rank == 1:
                    print("last words")
                    raise KeyError("lost")  #1
                job.world.barrier()
        main()  #2
        """,
        False,
        [
            r"rank 1 leaves.*\nTraceback.*\n.*line #2, in <module>(\n  .*)+line #1, in main",
            r"PeerError: (.|\n)*rank 1.*KeyError: 'lost', at program.py:#1",
            "last words",
            r"\A((?!\nKeyError)(.|\n))*\nKeyError((?!\nKeyError)(.|\n))*\Z",
        ],
    ),
    "exception with a thread that would never end": (
        """
        sys.excepthook = lambda *_: print("the earlier hook", flush=True)
        job = rankwise.Job()
        if job.rank == 1:
            threading.Thread(target=time.sleep, args=[3600]).start()
            1 / 0  #1
        job.world.barrier()
        """,
        False,
        ["line #1, in <module>", "PeerError.*(\n.*)*ZeroDivisionError", "the earlier hook"],
    ),
    "exit status": (
        """
        job = rankwise.Job()
        if job.rank == 1:
            job.world.all_reduce_async(np.zeros(1 << 20))
            sys.exit(3)
        time.sleep(3600)
        """,
        False,
        [r"(?i)exit code: +3"],
    ),
    "abandon": (
        """
        job = rankwise.Job()
        job.abandon("no data") if job.rank else job.world.barrier()
        """,
        False,
        [r"PeerError: (.|\n)*rank 1.*no data"],
    ),
    "Ctrl-C while starting": (
        """
        if os.environ["OMPI_COMM_WORLD_RANK"] == "1":
            time.sleep(3600)
        soon(signal.SIGINT)
        rankwise.Job()
        """,
        False,
        [r"rank 0 .*\ssignal\s2"],
    ),
    "a handler that raises": (
        """
        job = rankwise.Job()
        signal.signal(signal.SIGUSR1, lambda *_: job.world.barrier())
        if job.rank == 0:
            soon(signal.SIGUSR1)
        time.sleep(3600 * job.rank)
        job.world.barrier()
        """,
        False,
        ["a signal handler cannot call Rankwise"],
    ),
    "a handler that returns": (
        """
        with rankwise.Job() as job:
            pids = [int(pid) for pid in job.world.all_gather_bytes(b"%d" % os.getpid())]
            told = threading.Event()
            signal.signal(signal.SIGUSR1, lambda *_: os.kill(pids[1], signal.SIGUSR2))
            signal.signal(signal.SIGUSR2, lambda *_: told.set())
            job.world.barrier()
            soon(signal.SIGUSR1) if job.rank == 0 else None
            while job.rank == 1 and not told.is_set():
                time.sleep(0.01)
            print(f"sum {job.world.all_reduce_value(1)}")
        """,
        True,
        ["sum 2"],
    ),
    "a job that is never closed": (
        """
        atexit.register(lambda: print(f"sum {world.all_reduce_value(1)}"))
        world = rankwise.Job().world
        atexit.register(world.all_reduce_async, np.ones(1 << 20))
        pending = world.all_reduce_async(np.ones(1 << 22))
        """,
        True,
        [r"\A(sum 2|\n){3,4}\Z"],
    ),
    "calls that outlast the interpreter": (
        """
        world = rankwise.Job().world
        time.sleep(0.5 * world.rank)
        world.all_reduce_async(np.ones(1 << 22))
        total = np.ones(1 << 22)
        work = world.all_reduce_async(total)
        if world.rank == 1:
            work.wait()
            print("sum", total.min(), total.max())
        """,
        True,
        ["sum 2.0 2.0"],
    ),
    "a daemon thread in a wait": (
        """
        class Slow:
            def __del__(self, sleep=time.sleep): sleep(1)
        sys.modules["slow"] = Slow()  # Holds up the shutdown until the wait has ended.
        world = rankwise.Job().world
        if world.rank == 0:
            threading.Thread(target=world.barrier, daemon=True).start()
            time.sleep(0.1)
        else:
            time.sleep(0.5)
            world.barrier()
        """,
        True,
        [r"\A\Z"],
    ),
}

WAITS = {
    "a call": "job.world.recv(np.zeros(3), peer=1)",
    "a Work": "work = job.world.barrier_async(); time.sleep(0.1); work.wait()",
    "a transfer": "mail.recv_async(np.zeros(3), peer=1).wait()",
    "new_group": "job.new_group('late', [0, 1])",
    "close": "job.close(); time.sleep(3600)",
}
for name, wait in WAITS.items():
    CASES[f"Ctrl-C in {name}"] = (
        f"""
        job = rankwise.Job()
        mail = job.new_group("mail", [0, 1], overlap_transfers=True)
        time.sleep(3600 * job.rank)
        soon(signal.SIGINT)
        {wait}  #1
        """,
        False,
        [r"line #1, in <module>\n(  .*\n)*KeyboardInterrupt"],
    )


@pytest.fixture(scope="module")
def results(launch, request):
    """The jobs mostly sleep, so several run at once."""
    wanted = [item.callspec.id for item in request.session.items if hasattr(item, "callspec")]
    with ThreadPoolExecutor(4) as pool:
        yield {
            name: pool.submit(launch, PRELUDE + textwrap.dedent(program), check=False, timeout=60)
            for name, (program, *_) in CASES.items()
            if name in wanted
        }


@pytest.mark.parametrize("name", CASES)
def test_ending(results, name):
    program, succeeds, patterns = CASES[name]
    result = results[name].result()
    assert (result.returncode == 0) == succeeds, result.stdout
    for pattern in patterns:
        for number, line in enumerate((PRELUDE + program).splitlines(), 1):
            if mark := re.search(r"#\d$", line):
                pattern = pattern.replace(mark[0], str(number))
        assert re.search(pattern, result.stdout), f"no {pattern} in\n{result.stdout}"
    assert "Segmentation" not in result.stdout and "terminate called" not in result.stdout


def test_torchrun_is_told_how_to_launch(launch):
    torchrun = {"TORCHELASTIC_RUN_ID": "none", "RANK": "1", "WORLD_SIZE": "2", "LOCAL_RANK": "1"}
    result = launch("import rankwise; rankwise.Job()", env=torchrun, launcher=None, check=False)
    assert result.returncode == 1
    assert re.search("rankwise.RuntimeError: .*torchrun.*`mpirun -n 2`", result.stdout)
