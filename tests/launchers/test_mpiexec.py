"""MPICH's and Intel's mpiexec, which the Open MPI build does not know. .ci/run installs them.

MPICH and INTEL_MPI name their folders, and MPICH_BUILD a build of Rankwise against MPICH.
"""

import os

import pytest
from starting import (
    EXAMPLES,
    PRIVATE_HOST,
    SUM,
    assert_one_job_trained,
    assert_sums,
    on_hosts,
    shell,
)

# Hydra calls this in place of ssh.
REMOTE_SHELL = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
exec "$ROOT/scripts/pretend-hosts" --enter "$@"
"""


@pytest.fixture(params=["MPICH", "INTEL_MPI"])
def mpiexec(request):
    return f"{os.environ[request.param]}/bin/mpiexec.hydra"


def across_hosts(mpiexec, folder):
    (folder / "ssh").write_text(REMOTE_SHELL)
    (folder / "ssh").chmod(0o755)
    flag = "-bootstrap" if mpiexec.startswith(os.environ["INTEL_MPI"]) else "-launcher"
    return f"{mpiexec} {flag} ssh {flag}-exec {folder}/ssh -hosts node1,node2 -ppn 2 -n 4"


@pytest.mark.parametrize("example", EXAMPLES)
def test_examples(tmp_path, mpiexec, example):
    output = shell(f"{mpiexec} -n 2 {EXAMPLES[example]}", tmp_path, within=PRIVATE_HOST)
    assert_one_job_trained(output, 2)


def test_two_hosts_need_no_variable_or_file(tmp_path, mpiexec):
    script = f"HOME=/dev/null {across_hosts(mpiexec, tmp_path)} {SUM}"
    assert_sums(shell(script, tmp_path, within=on_hosts(2, "--exec")), 4)


def test_a_launcher_that_tells_no_size_is_an_error(tmp_path):
    script = f"! $MPICH/bin/mpiexec -pmi-port -n 2 {SUM}"
    output = shell(script, tmp_path, within=PRIVATE_HOST)
    assert "tells the number of ranks to its own MPI alone" in output and "sum" not in output


@pytest.mark.parametrize("option", ["", "-pmi-port"])
def test_a_build_against_mpich_uses_it(tmp_path, option):
    bench = "$MPICH_BUILD/bin/rankwise bench all -e 300K -f 30 --seconds 0"
    script = (
        f"RANKWISE_SHARED_MEMORY=0 RANKWISE_TRANSPORT=mpi $MPICH/bin/mpiexec {option} -n 2 {bench}"
    )
    output = shell(script, tmp_path, within=PRIVATE_HOST)
    assert "2 ranks on 1 host(s), on CPU, beside MPICH" in output and "wrong elements: 0" in output
