"""Stock scripts under their own launchers, as docs/frameworks.md gives them, with Gloo as the control."""

import pytest
import torch
from conftest import ROOT
from starting import PRIVATE_HOST, shell

PROGRAMS = ROOT / "tests/frameworks/programs"
SAID = "groups run on Rankwise"

# $BACKEND is the name, and $ROLE the variable.
RECIPES = {
    "trainer": 'RANKWISE_TORCH=$ROLE torchrun --nproc-per-node 2 "$PROGRAMS/with_trainer.py"',
    "accelerate": """echo localhost slots=2 >hosts
        RANKWISE_TORCH=$ROLE "$PYTHON" -m accelerate.commands.launch --cpu --num_processes 2 \
          --mpirun_hostfile hosts "$PROGRAMS/with_accelerate.py" """,
    "lightning": '"$PYTHON" "$PROGRAMS/with_lightning.py" $BACKEND',
    "deepspeed": """"$PYTHON" -m deepspeed.launcher.runner --num_accelerators 2 \
        "$PROGRAMS/with_deepspeed.py" $BACKEND""",
}
RESULTS = {"deepspeed": ["zero1", "zero2", "zero3"]}


@pytest.mark.parametrize("framework", RECIPES)
def test_weights_match_gloos(tmp_path, framework):
    recipe = RECIPES[framework]
    for backend, role in [("gloo", "off"), ("rankwise", "replace")]:
        output = shell(
            recipe,
            tmp_path,
            within=PRIVATE_HOST,
            timeout=400,
            BACKEND=backend,
            DO_NOT_TRACK=1,
            GLOO_SOCKET_IFNAME="lo",
            HF_HUB_DISABLE_TELEMETRY=1,
            HF_HUB_OFFLINE=1,
            PROGRAMS=PROGRAMS,
            RESULTS=tmp_path,
            ROLE=role,
            TORCH_EXTENSIONS_DIR=ROOT / ".cache/torch-extensions",  # DeepSpeed compiles one.
        )
        assert output.count(SAID) == (role == "replace" and "$ROLE" in recipe), output

    for name in RESULTS.get(framework, [framework]):
        expected = torch.load(tmp_path / f"{name}-gloo-0")
        assert expected.abs().max() > 1e-2
        for rank in range(2):
            moved = torch.load(tmp_path / f"{name}-rankwise-{rank}")
            torch.testing.assert_close(moved, expected, rtol=0, atol=1e-6)
