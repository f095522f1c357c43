"""PyTorch's own distributed suite passes on Rankwise wherever it passes on Gloo."""

import re
from concurrent.futures import ThreadPoolExecutor

from starting import shell

# These want Gloo's own words. Each must still get as far as the assertion that compares them.
TIMED_OUT = r'does not match "rankwise: ranks? [\d, ]+ on \S+ timed out after'
WORDING = {
    "test_barrier_timeout_full_group": TIMED_OUT,
    "test_ddp_logging_data_cpu": "'custom' != 'gloo'",  # PyTorch's name for any other backend.
    "test_monitored_barrier_gloo": TIMED_OUT,
    "test_monitored_barrier_gloo_rank_0_timeout": TIMED_OUT,
    "test_monitored_barrier_gloo_subgroup": TIMED_OUT,
}


def test_we_pass_what_gloo_passes(tmp_path):
    def passed_with(role):
        script = f'"$PYTHON" "$ROOT/tests/frameworks/pytorch_suite.py" {role}'
        variables = {"GLOO_SOCKET_IFNAME": "lo", "RANKWISE_GRACE": 1, "RANKWISE_TORCH": role}
        output = shell(script, tmp_path, timeout=900, **variables)
        return set(re.findall(r"^(test_\w+) passed", output, re.MULTILINE))

    with ThreadPoolExecutor() as pool:
        on_gloo, on_rankwise = pool.map(passed_with, ["off", "replace"])
    assert len(on_gloo) >= 90, sorted(on_gloo)
    logs = {
        name: (tmp_path / "replace" / name / "log").read_text() for name in on_gloo - on_rankwise
    }
    for name, log in logs.items():
        assert name in WORDING and re.search(WORDING[name], log), f"{name}:\n{log}"
    assert logs.keys() == WORDING.keys()
