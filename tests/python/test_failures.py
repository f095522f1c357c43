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
    "another thread holds the GIL past the timeout": (
        """
        import ctypes
        with rankwise.Job() as job:
            job.world.timeout = 1
            hold = threading.Timer(0.2, ctypes.PyDLL(None).sleep, [4])
            hold.start() if job.rank == 0 else time.sleep(0.6)
            x = np.ones(3_000_000)
            job.world.all_reduce(x)
            assert (x == 2).all()
        """,
        True,
        [r"\A\Z"],
    ),
    "a transfer fails while another thread polls": (
        """
        with rankwise.Job() as job:
            mail = job.new_group("mail", [0, 1], overlap_transfers=True)
            works = [mail.recv_async(np.zeros(3), peer=1 - job.rank) for _ in range(2000)]
            job.world.barrier()
            def poll():
                try:
                    while not works[-1].is_complete(): pass
                except rankwise.Error as error:
                    os.write(1, f"polled {type(error).__name__}\\n".encode())
            (poller := threading.Thread(target=poll)).start()
            try:
                mail.send(np.zeros(4), peer=1 - job.rank)
            except rankwise.Error:
                poller.join()
        """,
        False,
        [r"polled MismatchError(.|\n)*polled MismatchError"],
    ),
    "a library that may not end the process": (
        """
        from mpi4py import MPI
        rankwise.context.set_context(end_process=False, grace=0.5)
        hook = sys.excepthook
        with rankwise.Job() as job:
            assert sys.excepthook is hook
            try:
                job.world.all_reduce(np.zeros(job.rank + 1))
            except rankwise.MismatchError:
                time.sleep(3)
        os.write(1, b"rank goes on\\n")
        """,
        True,
        ["rank goes on(.|\n)*rank goes on"],
    ),
    "a callback waits for a later one as the program ends": (
        """
        world, later = rankwise.Job().world, threading.Event()
        def first():
            started.set()
            time.sleep(0.5)
            world.barrier_async().on_end(later.set)
            os.write(1, f"got {later.wait(30)}\\n".encode())
        started = threading.Event()
        world.barrier_async().on_end(first)
        started.wait()
        """,
        True,
        [r"\Agot True\ngot True\n\Z"],
    ),
    "Ctrl-C while close waits for a callback": (
        """
        job, never = rankwise.Job(), threading.Event()
        job.world.barrier_async().on_end(never.wait)
        soon(signal.SIGINT)
        try:
            job.close()  #1
        finally:
            never.set()
        """,
        False,
        [r"line #1, in <module>\n(  .*\n)*KeyboardInterrupt"],
    ),
    "a peer is interrupted in a call on communication tensors": (
        """
        with rankwise.Job() as job:
            x = job.world.new_tensor(4_000_000)
            soon(signal.SIGINT) if job.rank == 0 else time.sleep(1)
            try:
                job.world.all_reduce(x)
            except KeyboardInterrupt:
                time.sleep(2.5)
        """,
        False,
        [r"PeerError: .*rank 0 on \S+ was interrupted"],
    ),
    "asyncio hears of a signal that came during a call": (
        """
        import asyncio
        async def main(job):
            heard = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, heard.set)
            soon(signal.SIGUSR1)
            time.sleep(job.rank)
            job.world.barrier()
            await asyncio.wait_for(heard.wait(), 20)
        with rankwise.Job() as job:
            asyncio.run(main(job))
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


def test_a_launcher_that_gives_no_address_is_an_error(launch):
    torchrun = {"TORCHELASTIC_RUN_ID": "none", "RANK": "1", "WORLD_SIZE": "2", "LOCAL_RANK": "1"}
    result = launch("import rankwise; rankwise.Job()", env=torchrun, launcher=None, check=False)
    assert result.returncode == 1
    assert re.search("rankwise.RuntimeError: .*torchrun.*Set MASTER_ADDR", result.stdout)
