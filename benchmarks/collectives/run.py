#!/usr/bin/env python3
"""Measures the collectives beside each given MPI, prints Markdown tables and draws the plots.

Run it on a quiet machine, after building. It needs matplotlib.
"""

import argparse
import json
import os
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import matplotlib.pyplot as plt

ROOT = Path(__file__).resolve().parents[2]
# With this factor, sizes run from 8 B to just over 256 MiB and are no powers of two.
SIZES = "--factor 3.79 --max 300M"
SMALLER_SIZES = "--factor 3.79 --max 20M"
WITH_PARTS = "reducescatter allgather gather scatter alltoall"

Curve = dict[int, float]  # A ratio for each size in bytes.


@dataclass(frozen=True)
class Case:
    title: str
    arguments: str
    ranks: str = "2"  # With commas, the ranks of each pretend host.


CASES = [
    Case("ordinary buffers", f"all {SIZES}"),
    Case("in place, misaligned", f"allreduce --in-place --misaligned {SIZES}"),
    Case(
        "communication tensors",
        f"allreduce reduce broadcast {WITH_PARTS} --communication-tensors --min 64K --max 256M",
    ),
    Case(
        "communication tensors, in place",
        "allreduce --communication-tensors --in-place --min 64K --max 256M",
    ),
    Case("asynchronous", f"allreduce broadcast allgather send barrier --async {SMALLER_SIZES}"),
    Case("uneven", f"{WITH_PARTS} --uneven {SMALLER_SIZES}"),
    Case("4 ranks", f"allreduce {SMALLER_SIZES}", "4"),
    Case("8 ranks", f"allreduce {SMALLER_SIZES}", "8"),
    Case("2 pretend hosts of 2 ranks", f"allreduce {SMALLER_SIZES}", "2,2"),
]


@dataclass(frozen=True)
class Mpi:
    prefix: Path
    programs: Path

    def run(self, ranks: str, command: str) -> Any:
        launcher = [f"{ROOT}/scripts/mpirun-local", "-n", ranks]
        if "," in ranks:
            launcher = [f"{ROOT}/scripts/pretend-hosts", ranks]
        program, *arguments = command.split()
        variables = {
            "PATH": f"{self.prefix}/bin:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": f"{self.prefix}/lib",
            "RANKWISE_DEVICE_TARGET": "CPU",
        }
        output = subprocess.check_output(
            [*launcher, str(self.programs / program), *arguments], env=os.environ | variables
        )
        return json.loads(output)

    def bench(self, case: Case) -> Any:
        # Inside a host Rankwise calls no MPI, so MPI may have its best case: no thread support.
        plain = "" if "," in case.ranks else "--plain-mpi"
        return self.run(case.ranks, f"rankwise bench {case.arguments} {plain} --json")


def speedups(case: Case, libraries: list[Mpi], runs: int) -> dict[str, Curve]:
    """For each collective and size, the median ratio to whichever MPI did best."""
    curves: dict[str, Curve] = defaultdict(dict)
    for library in libraries:
        for rows in zip(*(library.bench(case)["rows"] for _ in range(runs)), strict=True):
            curve, size = curves[rows[0]["collective"]], rows[0]["bytes"]
            ratio = median(row["peer_time_us"] / row["time_us"] for row in rows)
            curve[size] = min(ratio, curve.get(size, ratio))
    return curves


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.0f} {unit}"
        size /= 1024
    return f"{size:.0f} GiB"


def print_row(collective: str, case: str, curve: Curve) -> None:
    worst = min(curve, key=curve.__getitem__)
    mean = geometric_mean(curve.values())
    row = f"| {collective} | {case} | {mean:.2f} | {curve[worst]:.2f} at {size_text(worst)} |"
    print(row, flush=True)


def print_limits(libraries: list[Mpi]) -> None:
    reports = [library.run("2", "limits") for library in libraries]
    for dtype in ("float16", "bfloat16"):
        shares = {row["bytes"]: row["float32"] / row[dtype] for row in reports[0]["halves"]}
        print_row("allreduce", f"{dtype}, against float32", shares)

    print(
        "\n| Collective | Rankwise | The bare copy | Share of the copy's speed |\n|---|---|---|---|"
    )
    sizes = list(zip(*(report["copies"] for report in reports), strict=True))
    for name in ("allreduce", "allgather", "alltoall"):
        ours = geometric_mean(min(r[name][1] / r[name][0] for r in rows) for rows in sizes)
        limit = geometric_mean(min(r[name][1] / r["copy"] for r in rows) for rows in sizes)
        print(f"| {name} | {ours:.2f} | {limit:.2f} | {ours / limit:.0%} |")


def draw(results: dict[str, dict[str, Curve]], path: Path) -> None:
    titles = ["ordinary buffers", "communication tensors"]
    figure, panels = plt.subplots(1, 2, figsize=(11, 4.2), sharey=True, layout="constrained")
    colours = {name: f"C{i}" for i, name in enumerate(results[titles[0]])}
    for panel, title in zip(panels, titles, strict=True):
        for collective, curve in results[title].items():
            if len(curve) > 1:
                sizes, ratios = zip(*curve.items(), strict=True)
                panel.loglog(sizes, ratios, ".-", label=collective, color=colours[collective])
        panel.axhline(1, color="black", linewidth=0.8)
        panel.set_xscale("log", base=2)
        panel.locator_params(axis="x", numticks=6)
        panel.xaxis.set_major_formatter(lambda size, _: size_text(size))
        panel.set_yticks([0.5, 1, 2, 4, 8, 16], ["0.5", "1", "2", "4", "8", "16"])
        panel.minorticks_off()
        panel.grid(alpha=0.3)
        panel.set_title(f"2 ranks, {title}")
    panels[0].set_ylabel("times as fast as the faster Open MPI")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mpi", type=Path, nargs="*", default=[Path("/usr")], help="MPI prefixes")
    parser.add_argument("--programs", type=Path, default=ROOT / "build" / "bin")
    parser.add_argument("--plot", type=Path, default=ROOT / "docs" / "collectives.png")
    parser.add_argument("--runs", type=int, default=3, help="of each case, with each MPI")
    options = parser.parse_args()
    libraries = [Mpi(prefix.resolve(), options.programs.resolve()) for prefix in options.mpi]

    print("| Collective | Case | Geometric mean | Worst size |\n|---|---|---|---|")
    results = {}
    for case in CASES:
        results[case.title] = speedups(case, libraries, options.runs)
        for collective, curve in results[case.title].items():
            print_row(collective, case.title, curve)
    print_limits(libraries)
    draw(results, options.plot)

    allreduce = results["ordinary buffers"]["allreduce"]
    headline = geometric_mean(ratio for size, ratio in allreduce.items() if size < 80 << 20)
    print(f"\nallreduce up to 72 MiB: {headline:.2f}")
    print(libraries[0].run("2", "overheads"))


if __name__ == "__main__":
    main()
