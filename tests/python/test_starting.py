"""Jobs that start with no MPI launcher: from variables, a store or `rankwise run`."""

import pytest
from starting import PRIVATE_HOST, SUM, assert_sums, on_hosts, python, shell

ACROSS_HOSTS = "export RANK=$NODE WORLD_SIZE=2 MASTER_ADDR=node1 MASTER_PORT=29500;"

LISTENS = """
import os, rankwise

def listens():
    own = {os.path.realpath(f"/proc/self/fd/{fd}").rpartition("[")[2][:-1] for fd in os.listdir("/proc/self/fd")}
    rows = [line.split() for name in ("tcp", "tcp6") if os.path.exists(f"/proc/net/{name}") for line in open(f"/proc/net/{name}")]
    return any(row[3] == "0A" and row[9] in own for row in rows)
"""


def test_jobs_follow_each_other_and_one_host_opens_no_port(tmp_path):
    program = f"""{LISTENS}
import pathlib, subprocess, sys

class Folder:
    def set(self, key, value):
        draft = pathlib.Path(f"draft {{os.getpid()}}")
        draft.write_text(value)
        draft.rename(key.replace("/", " "))

    def get(self, key):
        path = pathlib.Path(key.replace("/", " "))
        return path.read_bytes() if path.exists() else [None, b""][os.getpid() % 2]

reverse = dict(rank=2 - int(os.environ["RANK"]), size=3, store=Folder())
for place in [{{}}, reverse] * 10:
    with rankwise.Job(**place) as job:
        assert job.rank == place.get("rank", int(os.environ["RANK"]))
        assert job.world.all_reduce_value(1) == 3 and not listens()
assert "libmpi" not in open("/proc/self/maps").read()
print("done")
"""
    output = shell(f"each 3 {python(tmp_path, program)}", tmp_path, within=PRIVATE_HOST)
    assert output.count("done") == 3


@pytest.mark.parametrize("start", ["each 2", "rankwise run -n 2", "rankwise run --no-mpirun -n 2"])
def test_a_ranks_subprocess_is_a_world_of_one(tmp_path, start):
    program = """
import os, subprocess, rankwise
with rankwise.Job() as job:
    for environment in (None, os.environ.copy()):
        subprocess.run([os.environ["RANK_PROGRAM"], "nothing", "0"], env=environment, check=True)
    assert job.world.all_reduce_value(1) == 2
"""
    assert shell(f"{start} {python(tmp_path, program)}", tmp_path).count("rank 0: sum 1,") == 4


def test_two_jobs_on_one_host_stay_apart(tmp_path):
    script = f"each 2 {SUM} >a & PORT=$((PORT + 1)) each 3 {SUM} >b; wait $!"
    shell(script, tmp_path)
    assert_sums((tmp_path / "a").read_text(), 2)
    assert_sums((tmp_path / "b").read_text(), 3)


@pytest.mark.parametrize(
    ("places", "texts"),
    [
        ("0/3 1/3", ["timed out", "not arrived, or frozen: rank 2"]),
        ("1/2", ["rank 0 has not arrived", "on this host: Connection refused"]),
        ("0/2 0/2", ["another process on", "is waiting as rank 0"]),
        ("0/3 1/3 1/3", ["another process has joined as rank 1 already"]),
        ("0/2 1/3", ["its job does not have 3 ranks"]),
        ("2/2", ["a job of 2 has no rank 2"]),
        ("/2", ["WORLD_SIZE is set and RANK is not"]),
        ("1/", ["RANK is set and WORLD_SIZE is not"]),
        ("first/2", ['must be whole numbers, not "first"']),
    ],
)
def test_a_job_that_cannot_form_says_why(tmp_path, places, texts):
    script = f"""MASTER_ADDR=" LocalHost" MASTER_PORT=$PORT
    for place in {places}; do RANK=${{place%/*}} WORLD_SIZE=${{place#*/}} {SUM} & done; wait"""
    output = shell(script, tmp_path, RANKWISE_TIMEOUT=2)
    assert all(text in output for text in texts) and "sum" not in output, output


def test_hosts_with_the_same_container_bridge_and_a_taken_port(tmp_path):
    holder = "import socket, time; s = socket.create_server(('', 29500)); print(); time.sleep(30)"
    script = f"""{ACROSS_HOSTS}
    ip link add docker0 up type bridge && ip address add 172.17.0.1/16 dev docker0
    read -r < <("$PYTHON" -uc "{holder}" 2>&-)
    {SUM}; kill $!"""
    assert_sums(shell(script, tmp_path, within=on_hosts(2)), 2)


def test_rank_0_may_call_its_host_any_address(tmp_path):
    script = f"{ACROSS_HOSTS} [ $NODE = 1 ] || MASTER_ADDR=0.0.0.0; {SUM}"
    assert_sums(shell(script, tmp_path, within=on_hosts(2)), 2)


def test_hosts_that_have_only_ipv6(tmp_path):
    script = f"""{ACROSS_HOSTS}
    ip address flush dev eth0 && ip address add fd00::$((NODE + 1))/64 dev eth0 nodad
    MASTER_ADDR=[fd00::1] {SUM}"""
    assert_sums(shell(script, tmp_path, within=on_hosts(2)), 2)


@pytest.mark.parametrize(
    ("setting", "text"),
    [
        ("RANKWISE_SECRET=of-$NODE RANKWISE_TIMEOUT=7", "it has another secret"),
        ("MASTER_ADDR=node1:29500", "the port belongs in MASTER_PORT"),
        ("MASTER_ADDR=head RANKWISE_TIMEOUT=2", "head must lead to node1"),
        ("HOME=/dev/null", "need a secret"),
        ("RANKWISE_NETWORK_INTERFACE=ib0", "leaves none of the interfaces of node"),
        ("RANKWISE_NETWORK_INTERFACE=lo", "cannot reach rank"),
    ],
)
def test_hosts_that_cannot_join_say_why(tmp_path, setting, text):
    assert text in shell(f"{ACROSS_HOSTS} {setting} {SUM}", tmp_path, within=on_hosts(2), status=1)


def test_a_secret_file_as_people_save_it(tmp_path):
    secret = tmp_path / ".config/rankwise/secret"
    secret.parent.mkdir(parents=True)
    secret.write_bytes(b" open sesame\r\n\r\n")
    script = f'{ACROSS_HOSTS} [ $NODE = 0 ] || export rankwise_secret="open sesame"; {SUM}'
    secret.chmod(0o644)
    assert "chmod 600" in shell(script, tmp_path, within=on_hosts(2), status=1, RANKWISE_TIMEOUT=1)
    secret.chmod(0o600)
    assert_sums(shell(script, tmp_path, within=on_hosts(2)), 2)


def test_the_death_of_a_rank_alone_on_its_host_is_named(tmp_path):
    script = f'{ACROSS_HOSTS} WORLD_SIZE=3 SAVE_SECONDS=1 "$RANK_PROGRAM" kill 2'
    output = shell(script, tmp_path, within=on_hosts(3), status=None)
    assert "lost its connection to rank 2 on node3" in output and "rank 0 has saved" in output


def test_one_launcher_on_each_host_forms_one_job_and_restarts_it(tmp_path):
    launcher = "rankwise run -n 4 --nnodes 2 --node-rank $NODE --master-addr node1 --max-restarts 1"
    rank = '[ $RESTART_COUNT = 1 ] || exec "$0" kill 3 >/dev/null; exec "$0" nothing 0'
    output = shell(f"{launcher} sh -c '{rank}' $RANK_PROGRAM", tmp_path, within=on_hosts(2))
    assert_sums(output, 4)
    assert "rank 3 on node2 failed first: it was killed" in output
    assert output.count("failed first") == 1


def test_a_launcher_that_is_a_restart_behind_catches_up(tmp_path):
    launcher = "rankwise run -n 2 --nnodes 2 --node-rank $NODE --master-addr node1 --max-restarts 1"
    rank = '[ $RANK$RESTART_COUNT != 10 ] && exec "$0" nothing 0'
    output = shell(f"{launcher} sh -c '{rank}' $RANK_PROGRAM", tmp_path, within=on_hosts(2))
    assert_sums(output, 2)
    assert "the launcher of rank 1 has restarted the job" in output


def test_a_first_send_outlasts_an_outage(tmp_path):
    program = """
import subprocess, time, numpy, rankwise
with rankwise.Job() as job:
    value = numpy.array([job.rank])
    job.world.barrier()
    time.sleep(0.5)
    if job.rank == 1:  # Of 6 ranks, these two have had no need to connect.
        subprocess.run("ip link set eth0 down", shell=True, check=True)
        work = job.world.send_async(value, peer=4)
        time.sleep(1)
        subprocess.run("ip link set eth0 up", shell=True, check=True)
        work.wait()
    if job.rank == 4:
        job.world.recv(value, peer=1)
        print("got", value[0])
"""
    script = f"{ACROSS_HOSTS} WORLD_SIZE=6 {python(tmp_path, program)}"
    assert "got 1" in shell(script, tmp_path, within=on_hosts(6))


def test_a_subprocess_does_not_use_up_the_grace(tmp_path):
    program = """
import os, subprocess, time, rankwise
with rankwise.Job() as job:
    if job.rank == 1:
        subprocess.run([os.environ["RANK_PROGRAM"], "nothing", "0"], check=True)
        time.sleep(6)
    job.world.barrier()
    if job.rank == 1:
        os.kill(os.getpid(), 9)
    time.sleep(1.5)
    print("rank 0 has saved")
"""
    script = f"rankwise run --no-mpirun -n 2 --grace 5 {python(tmp_path, program)}"
    assert "rank 0 has saved" in shell(script, tmp_path, status=137)
