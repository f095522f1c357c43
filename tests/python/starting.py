"""What the tests of launchers share: running a shell script, and the programs that it may start."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys

import pytest
from conftest import BUILD, LOOPBACK, ROOT

EXAMPLES = {
    "c++": '"$BIN/fashion_mnist" --steps 20 --log-every 20',
    "pytorch": '"$PYTHON" "$ROOT/examples/pytorch/train.py" --epochs 1',
}


SUM = '"$RANK_PROGRAM" nothing 0'


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def shell(script, folder, *, within=(), status=0, timeout=200, **variables):
    """Runs Bash in `folder`, which is also its home, and returns all output.

    $RANK_PROGRAM is scripted_rank, and `each N COMMAND` starts N ranks with the plain variables.
    """
    environment = os.environ | LOOPBACK
    environment |= {
        "BIN": str(BUILD / "bin"),
        "HOME": str(folder),
        "OMP_NUM_THREADS": "1",
        "PATH": os.pathsep.join([str(BUILD / "bin"), os.environ["PATH"]]),
        "PORT": str(free_port()),
        "PYTHON": sys.executable,
        "PYTHONPATH": str(BUILD / "python"),
        "RANK_PROGRAM": str(BUILD / "bin/scripted_rank"),
        "RANKWISE_GRACE": "3",
        "RANKWISE_TIMEOUT": "100",
        "ROOT": str(ROOT),
    }
    helpers = """set -e
    export MASTER_ADDR MASTER_PORT
    each() {
      local children=() status=0
      for ((i = 0; i < $1; ++i)); do
        RANK=$i WORLD_SIZE=$1 MASTER_ADDR=localhost MASTER_PORT=$PORT "${@:2}" & children+=($!)
      done
      for child in "${children[@]}"; do wait $child || status=$?; done
      return $status
    }
    torchrun() { "$PYTHON" -m torch.distributed.run "$@"; }
    """
    with subprocess.Popen(
        [*map(str, within), "bash", "-c", helpers + script],
        cwd=folder,
        env=environment | {name: str(value) for name, value in variables.items()},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            pytest.fail(f"no end after {timeout} s:\n{process.communicate()[0]}", pytrace=False)
    assert status is None or process.returncode == status, output
    return output


def python(folder, program):
    """The command that runs a program's text."""
    (folder / "program.py").write_text(program)
    return '"$PYTHON" program.py'


def on_hosts(count, how="--each"):
    return [ROOT / "scripts/pretend-hosts", ",".join(["4"] * count), how]


# A network of its own, for launchers that listen on every interface.
PRIVATE_HOST = on_hosts(1)


def assert_one_job_trained(output, ranks):
    """Only rank 0 reports, so several worlds would report several times."""
    accuracies = re.findall(r"test accuracy ([\d.]+)(%?)", output)
    assert len(accuracies) == 1, output
    assert float(accuracies[0][0]) > (75 if accuracies[0][1] else 0.4), output
    assert re.search(rf"\b{ranks} (CPU )?ranks\b", output), output


def assert_sums(output, ranks):
    found = sorted(re.findall(r"rank (\d+): sum (\d+)", output))
    assert found == [(str(rank), str(ranks)) for rank in range(ranks)], output
