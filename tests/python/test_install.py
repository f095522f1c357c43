"""`pip install`, from a git URL and from a wheel, each into a new environment."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from conftest import BUILD, ROOT

SOURCES = ["CMakeLists.txt", "LICENSE", "README.md", "cmake", "pyproject.toml", "python"]
SOURCES += ["include", "context", "runtime", "ops", "parallel", "launch"]
# With these as the build under test has them, a compiler cache already holds most of the work.
SETTINGS = (
    r"RANKWISE_(?:CUDA|WERROR)|CMAKE_(?:CUDA_ARCHITECTURES|CXX_COMPILER|\w+_LAUNCHER)|NCCL_\w+"
)


def run(*command, **options):
    result = subprocess.run(
        command, check=False, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


def install(folder, *arguments, **options):
    """Returns the new environment's Python, which finds PyTorch where this one does."""
    python = folder / "bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    run(sys.executable, "-m", "pip", "--python", python, "install", *arguments, **options)
    packages = next(folder.glob("lib/*/site-packages"))
    (packages / "pytorch.pth").write_text(sysconfig.get_path("platlib"))
    return python


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("install")


@pytest.fixture(scope="module")
def from_git(scratch):
    repository = scratch / "repository"  # Of the working tree, which need not be committed.
    repository.mkdir()
    for name in SOURCES:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, repository / name)
    shutil.copy(ROOT / ".gitignore", repository)
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message=Rankwise")
    url = f"git+file://{repository}@{run(*git, 'rev-parse', 'HEAD').strip()}"

    settings = re.findall(
        rf"^({SETTINGS}):\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE
    )
    options = [f"--config-settings=cmake.define.{name}={value}" for name, value in settings]
    if BUILD.is_relative_to(ROOT):
        options.append(f"--config-settings=build-dir={BUILD.relative_to(ROOT)}")
    environment = os.environ | {"TMPDIR": str(scratch), "CCACHE_BASEDIR": str(scratch)}
    environment.pop("PIP_NO_CACHE_DIR", None)
    cache = f"--cache-dir={scratch}/cache"
    python = install(scratch / "from_git", url, cache, "--no-compile", *options, env=environment)
    shutil.rmtree(repository)
    return python


@pytest.fixture(scope="module")
def wheel(scratch, from_git):
    """pip keeps the wheel that it has built of a commit, which saves building another."""
    return next(scratch.glob("cache/wheels/**/rankwise-*.whl"))


@pytest.fixture(scope="module")
def from_wheel(scratch, wheel):
    return install(scratch / "from_wheel", wheel, f"--cache-dir={scratch}/cache", "--no-compile")


def test_the_wheel_is_typed_and_bundles_nothing(wheel):
    names = [name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name]
    assert [name for name in names if not name.startswith("rankwise/")] == ["_rankwise_autoload.py"]
    assert {"rankwise/py.typed", "rankwise/_core.pyi", "rankwise/torch/__init__.py"} <= set(names)
    assert {Path(name).name.split(".")[0] for name in names if ".so" in name} == {
        "_core",
        "librankwise",
    }


@pytest.mark.parametrize("way", ["from_git", "from_wheel"])
def test_the_command_runs_ranks_that_need_no_pytorch(launch, request, way):
    python = request.getfixturevalue(way)
    program = """
        import sys, rankwise
        assert rankwise.__file__.startswith(sys.prefix) and "torch" not in sys.modules
        assert f"{sys.prefix}/lib" in next(m for m in open("/proc/self/maps") if "librankwise" in m)
        print(f"sum {rankwise.Job().world.all_reduce_value(1)}")
    """
    assert launch(program, launcher="rankwise", python=python).stdout.count("sum 2") == 2


@pytest.mark.parametrize("way", ["from_git", "from_wheel"])
def test_the_example_trains(launch, request, way):
    example = ROOT / "examples/pytorch/train.py"
    output = launch(example, 2, "--epochs=1", python=request.getfixturevalue(way)).stdout
    assert float(re.search(r"test accuracy ([\d.]+)%", output)[1]) > 75


def test_pytorch_and_rankwise_share_pytorchs_libraries(launch, from_wheel):
    def loaded(modules):
        program = f"import {modules}\nprint(open('/proc/self/maps').read())"
        maps = launch(program, launcher=None, python=from_wheel).stdout
        return set(re.findall(r"/\S*/lib(?:nccl|cudart)\.so\S*", maps))

    ours_first, theirs_first = loaded("rankwise, torch"), loaded("torch, rankwise")
    assert ours_first == theirs_first
    assert len([library for library in ours_first if "nccl" in library]) <= 1
