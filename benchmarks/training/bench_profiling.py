#!/usr/bin/env python3
"""Times the Fashion-MNIST example with profiling off and on, in turns."""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def train(arguments: argparse.Namespace, profiling: bool) -> float:
    """Returns the seconds in the training loop, which leaves out loading the data."""
    with tempfile.TemporaryDirectory() as folder:
        options = {
            "RANKWISE_ENABLE_PROFILING": str(profiling),
            "RANKWISE_PROFILING_OPTIONS": json.dumps({"result_path": folder}),
        }
        launcher = [f"{ROOT}/scripts/mpirun-local", "-n", str(arguments.ranks)]
        command = [*launcher, arguments.example, "--steps", str(arguments.steps), "--time"]
        output = subprocess.check_output(
            command, env=os.environ | options, stderr=subprocess.STDOUT, text=True
        )
        found = re.search(r"trained for (\S+) s", output)
        if not found or len(os.listdir(folder)) != profiling:
            raise RuntimeError(f"the example did not run as asked:\n{output}")
        return float(found[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--example", type=Path, default=ROOT / "build/bin/fashion_mnist")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--steps", type=int, default=1000)
    arguments = parser.parse_args()
    times: dict[bool, list[float]] = {False: [], True: []}
    for turn in range(arguments.rounds):
        for profiling in (turn % 2 == 0, turn % 2 == 1):
            times[profiling].append(train(arguments, profiling))
    for name, pick in (("median", statistics.median), ("least", min)):
        off, on = pick(times[False]), pick(times[True])
        print(f"{name}: off {off:.3f} s, on {on:.3f} s, {100 * (on / off - 1):+.1f}%")


if __name__ == "__main__":
    main()
