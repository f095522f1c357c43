"""The binary wheel that scripts/wheel has built, which WHEEL names."""

import os
import re
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from conftest import ROOT
from starting import assert_one_job_trained, shell

WHEEL = Path(os.environ["WHEEL"])


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Has `bare`, an environment of the wheel and NumPy, and `full`, which also finds PyTorch."""
    folder = tmp_path_factory.mktemp("wheel")
    pip = [sys.executable, "-m", "pip"]
    subprocess.run([*pip, "download", "--quiet", "--dest", folder / "wheels", WHEEL], check=True)
    script = """for name in bare full; do
      "$PYTHON" -m venv $name && $name/bin/pip install --no-index --find-links wheels rankwise
    done"""
    on_bare_host(script, folder)
    packages = next(folder.glob("full/lib/*/site-packages"))
    (packages / "pytorch.pth").write_text(sysconfig.get_path("platlib"))
    return folder


def on_bare_host(script, folder):
    within = [ROOT / ".ci/without-mpi", "--nor-toolkits"]
    return shell(script, folder, within=within, PYTHONPATH="", PATH="/usr/bin:/bin")


def test_it_is_manylinux_and_names_no_folder_of_the_builder(tmp_path):
    assert "manylinux" in WHEEL.name
    zipfile.ZipFile(WHEEL).extractall(tmp_path)
    for file in [*tmp_path.rglob("*.so*"), *tmp_path.rglob("rankwise/**/rankwise")]:
        header = subprocess.run(["readelf", "-d", file], capture_output=True, text=True, check=True)
        assert not re.search(r"path: \[(.*:)?/|libmpi", header.stdout), header.stdout


def test_it_runs_ranks_with_no_other_library(home):
    program = "import rankwise; print('sum', rankwise.Job().world.all_reduce_value(1))"
    output = on_bare_host(f'bare/bin/rankwise run -n 2 bare/bin/python -c "{program}"', home)
    assert output.count("sum 2") == 2
    facts = on_bare_host("bare/bin/rankwise info", home)
    assert "libmpi.so.40 does not load" in facts and "rankwise[cuda]" in facts


def test_it_trains_on_two_ranks(home):
    script = (
        'full/bin/rankwise run -n 2 full/bin/python "$ROOT/examples/pytorch/train.py" --epochs 1'
    )
    assert_one_job_trained(on_bare_host(script, home), 2)


def test_it_takes_cuda_and_nccl_from_pytorchs_wheels(home):
    assert re.search(r"NCCL +2\.", on_bare_host("full/bin/rankwise info", home))
    program = "import rankwise; print(open('/proc/self/maps').read())"
    maps = on_bare_host(f'full/bin/python -c "{program}"', home)
    assert set(re.findall(r"\w+/librankwise\.so", maps)) == {"gpu/librankwise.so"}


def test_it_uses_mpi_where_there_is_one(home):
    program = "import rankwise; rankwise.Job(); print('libmpi' in open('/proc/self/maps').read())"
    script = f'bare/bin/rankwise run -n 2 bare/bin/python -c "{program}"'
    assert shell(script, home, PYTHONPATH="").count("True") == 2
