"""Starts the ranks of a test. BUILD_DIR is the build to test; by default, the checkout's build/."""

import inspect
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BUILD_DIR", ROOT / "build")).resolve()

sys.path.insert(0, str(BUILD / "python"))
os.environ["RANKWISE_DEVICE_TARGET"] = "CPU"

# What scripts/mpirun-local sets, for the mpirun that `rankwise run` starts.
LOOPBACK = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_if_include": "lo",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def _prepend(environment, name, *folders):
    environment[name] = os.pathsep.join(filter(None, [*map(str, folders), environment.get(name)]))


def _script_for(program, folder):
    if isinstance(program, Path):
        return program
    if callable(program):
        module = Path(inspect.getfile(program))
        program = (
            f"import sys\nsys.path.insert(0, {str(module.parent)!r})\nimport {module.stem}\n"
            f"{module.stem}.{program.__name__}(*sys.argv[1:])\n"
        )
    script = folder / "program.py"
    script.write_text(inspect.cleandoc("\n" + program) + "\n")
    return script


@pytest.fixture(scope="session")
def launch(tmp_path_factory):
    """Runs a program on every rank, and returns a CompletedProcess with all output in `stdout`.

    The program is a module's function, which gets the arguments as strings, or a script's Path, or
    a script's text. `launcher` is "mpirun", "rankwise", or None for one process on its own.
    `python` is an interpreter that has the package installed. With `nccl`, the ranks run on the
    stand-in card, where the real PyTorch has CUDA tensors; it is a choice of with-stand-in's.
    """
    tmp_path_factory.getbasetemp()  # Now, or threads that launch at once would each make one.

    def run(
        program,
        ranks=2,
        *arguments,
        env=None,
        simulated_gpu=False,
        nccl=None,
        check=True,
        timeout=120,
        launcher="mpirun",
        python=None,
    ):
        folder = tmp_path_factory.mktemp("ranks")
        environment = os.environ | LOOPBACK | {"OMP_NUM_THREADS": "1", "RANKWISE_GRACE": "3"}
        # Two of Open MPI 4's launchers that start together race to make one folder.
        environment["OMPI_MCA_orte_tmpdir_base"] = str(folder)
        if python is None:
            _prepend(environment, "PYTHONPATH", BUILD / "python")
        else:
            environment.pop("PYTHONPATH", None)
        if simulated_gpu:
            # The simulated library stands in under the real one's name.
            for name in (BUILD / "lib").glob("librankwise.so*"):
                (folder / name.name).symlink_to(BUILD / "lib/librankwise_simulated.so")
            _prepend(environment, "LD_LIBRARY_PATH", folder)
            # Its kernels' indices are in static thread-local storage, which must have room.
            _prepend(environment, "GLIBC_TUNABLES", "glibc.rtld.optional_static_tls=16384")
            environment["RANKWISE_DEVICE_TARGET"] = "GPU"
        interpreter = [python or sys.executable]
        if nccl:
            interpreter = [ROOT / "tests/simulated_gpu/with-stand-in", "--nccl", nccl, *interpreter]
            environment |= {"BUILD_DIR": str(BUILD), "RANKWISE_DEVICE_TARGET": "GPU"}
            # A size that an inert kernel left unwritten must not use up the machine's memory.
            environment["SIMULATED_GPU_MEMORY_MB"] = "1024"
        start = {
            "mpirun": [ROOT / "scripts/mpirun-local", "-n", ranks],
            "rankwise": [
                (python.parent if python else BUILD / "bin") / "rankwise",
                "run",
                "-n",
                ranks,
            ],
            None: [],
        }[launcher]
        script = _script_for(program, folder)
        command = [*map(str, [*start, *interpreter, script, *arguments])]
        with subprocess.Popen(
            command,
            cwd=folder,
            env=environment | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            try:
                output, _ = process.communicate(timeout=timeout)
            except subprocess.TimeoutExpired:
                process.send_signal(signal.SIGTERM)  # A launcher passes it on to its ranks.
                pytest.fail(f"no end after {timeout} s:\n{process.communicate()[0]}", pytrace=False)
        if check and process.returncode != 0:
            pytest.fail(f"exit status {process.returncode}:\n{output}", pytrace=False)
        return subprocess.CompletedProcess(command, process.returncode, output)

    return run
