"""PyTorch finds the backend by its name or by RANKWISE_TORCH, in programs that never import it."""

import re
import subprocess
import sys

from conftest import BUILD, ROOT
from starting import python, shell

SAID = "groups run on Rankwise"

# Starts with each of its arguments in turn, and prints which backend has carried a sum.
PROGRAM = """
import os, sys, torch, torch.distributed as dist
print("loaded early", "rankwise" in sys.modules)
for number, name in enumerate(sys.argv[1:]):
    way = {"rank": int(os.environ["RANK"]), "world_size": 2} if "STORE" in os.environ else {}
    dist.init_process_group(name or None, way and f"file://{os.environ['STORE']}{number}" or None, **way)
    x = torch.ones(1)
    dist.all_reduce(x)
    torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))(x).backward()
    if "SPLIT" in os.environ:
        half = dist.split_group(split_ranks=[[0], [1]])
        torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1), process_group=half)
    backends = [dist.get_backend_impl(device=torch.device(kind)).name() for kind in ("cpu", "cuda")[: 1 + (":" in name)]]
    print(f"[{name}] sum {x.item():g} on {backends}\\n", end="")
    dist.destroy_process_group()
"""


def run(folder, launcher, *names, **variables):
    command = f"{launcher} {python(folder, PROGRAM)} " + " ".join(f"'{name}'" for name in names)
    return shell(command, folder, GLOO_SOCKET_IFNAME="lo", **variables)


def test_the_name_is_enough_under_mpirun(tmp_path):
    output = run(
        tmp_path, '"$ROOT/scripts/mpirun-local" -n 2', "RankWise", "cpu:gloo,cuda:rankwise"
    )
    assert output.count("loaded early False") == 2 and SAID not in output
    assert output.count("[RankWise] sum 2 on ['rankwise']") == 2, output
    assert output.count("sum 2 on ['gloo', 'rankwise']") == 2, output


def test_a_mixed_name_loads_the_backend_and_gloo_stays_gloo(tmp_path):
    output = run(tmp_path, "each 2", "gloo", "cpu:rankwise,cuda:gloo", "", STORE=tmp_path / "store")
    assert output.count("sum 2 on ['gloo']") == 4 and SAID not in output, output
    assert output.count("sum 2 on ['rankwise', 'gloo']") == 2, output


def test_the_variable_replaces_gloo_and_nccl_and_says_so_once(tmp_path):
    names = ["gloo", "", "cpu:gloo,cuda:nccl"]
    output = run(tmp_path, "rankwise run -n 2 --", *names, RANKWISE_TORCH=" Replace ", SPLIT=1)
    assert output.count("sum 2 on ['rankwise']") == 4 and output.count(SAID) == 1, output
    assert output.count("sum 2 on ['rankwise', 'rankwise']") == 2, output


def test_a_bad_value_is_named_when_a_group_is_made(tmp_path):
    command = f"RANKWISE_TORCH=replce {python(tmp_path, PROGRAM)} gloo"
    output = shell(command, tmp_path, status=1)
    assert "loaded early" in output, output
    assert (
        'RANKWISE_TORCH must be off or replace, not "replce"' in output and "atexit" not in output
    )


def test_a_package_that_cannot_load_is_no_silent_gloo(tmp_path):
    (tmp_path / "rankwise.py").write_text("raise OSError('damaged')")
    command = f"RANKWISE_TORCH=replace RANK=0 STORE=$PWD/store {python(tmp_path, PROGRAM)} gloo"
    output = shell(command, tmp_path, status=1)
    assert "loaded early" in output and "Rankwise cannot load: damaged" in output, output


def test_a_missing_private_name_is_named_at_once():
    program = "import torch; del torch._C._InferenceMode; import rankwise.torch"
    result = subprocess.run(
        [sys.executable, "-c", program],
        cwd=BUILD / "python",
        capture_output=True,
        text=True,
        check=False,
    )
    assert "ImportError: rankwise: the backend needs torch._C._InferenceMode" in result.stderr


def test_only_one_file_uses_private_names_and_none_reads_frames():
    forbidden = r"(?<!\w)(?<!rankwise\.)(torch|dist)(\.\w+)*\._[a-zA-Z]|_getframe|f_locals"
    for file in (ROOT / "python").rglob("*.py"):
        if file.name != "_private.py":
            assert not re.search(forbidden, file.read_text()), file
