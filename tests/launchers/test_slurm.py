"""A real Slurm, on pretend hosts."""

import pytest
from conftest import ROOT
from starting import EXAMPLES, SUM, assert_one_job_trained, assert_sums, shell

SAVES_ON_SIGTERM = """
import pathlib, signal, time, rankwise
stop = []
signal.signal(signal.SIGTERM, lambda *_: stop.append(1))
with rankwise.Job() as job:
    pathlib.Path(f"ready {job.rank}").touch()
    while not job.world.all_reduce_value(len(stop), op="max"):
        time.sleep(0.05)
    time.sleep(4)
    job.world.barrier()
    pathlib.Path(f"saved {job.rank}").touch()
"""


def slurm(script, folder, nodes=1):
    return shell(script, folder, within=[ROOT / "scripts/pretend-slurm", nodes])


@pytest.mark.parametrize("example", EXAMPLES)
def test_examples_under_srun(tmp_path, example):
    assert_one_job_trained(slurm(f"srun -n 2 {EXAMPLES[example]}", tmp_path), 2)


@pytest.mark.parametrize("example", EXAMPLES)
def test_examples_in_a_batch_job_take_its_tasks(tmp_path, example):
    script = f"sbatch --wait -n 2 -o log --wrap 'rankwise run {EXAMPLES[example]}'; cat log"
    assert_one_job_trained(slurm(script, tmp_path), 2)


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("mpi", ["none", "pmi2", "pmix"])
def test_srun_with_any_mpi(tmp_path, mpi, nodes):
    assert_sums(
        slurm(f"MASTER_ADDR=localhost srun -N {nodes} -n 4 --mpi={mpi} {SUM}", tmp_path, nodes), 4
    )


@pytest.mark.parametrize("nodes", [1, 2])
def test_launchers_under_srun_form_one_job(tmp_path, nodes):
    assert_sums(slurm(f"srun -N {nodes} -n 2 rankwise run -n 4 {SUM}", tmp_path, nodes), 4)


def test_one_launcher_takes_all_nodes_of_its_allocation(tmp_path):
    script = f"sbatch --wait -N 2 -n 4 -o log --wrap 'rankwise run {SUM}'; cat log"
    assert_sums(slurm(script, tmp_path, nodes=2), 4)


def test_variables_within_lone_tasks_form_one_job(tmp_path):
    assert_sums(slurm(f"each 2 srun -n 1 {SUM}", tmp_path), 2)


@pytest.mark.parametrize(
    ("nodes", "start"),
    [
        (1, "rankwise run --grace 30"),
        (2, "srun rankwise run --grace 30"),
        (2, "rankwise run --grace 30"),
    ],
)
def test_ranks_save_after_scancel(tmp_path, nodes, start):
    """Slurm takes the end of the batch script for the end of the job, hence the exec."""
    (tmp_path / "train.py").write_text(SAVES_ON_SIGTERM)
    script = f"""
    job=$(sbatch --parsable -N {nodes} -n 2 -o log --wrap 'exec {start} "$PYTHON" train.py')
    until [ -e "ready 0" -a -e "ready 1" ]; do sleep 0.1; done
    scancel $job
    while [ "$(squeue --noheader)" ]; do sleep 0.2; done
    cat log"""
    output = slurm(script, tmp_path, nodes)
    assert len(list(tmp_path.glob("saved *"))) == 2, output
