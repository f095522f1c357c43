"""The two examples that take a model from the Hugging Face hub."""

import re
import shlex
from unittest import mock

import pytest
import torch
from huggingface_hub import constants, snapshot_download
from starting import shell
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"
FILES = [
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "tokenizer*.json",
    "vocab.json",
    "merges.txt",
]
TEXT = "The keeper of the lighthouse counts seven gulls.\r\n" * 20


@pytest.fixture(scope="module")
def folder():
    # The environment may give a timeout of weeks, which is more than the client's poll() takes.
    with mock.patch.object(constants, "HF_HUB_ETAG_TIMEOUT", 300):
        return snapshot_download(NAME, allow_patterns=FILES)


def run(example, ranks, where, *arguments):
    script = f'rankwise run -n {ranks} -- "$PYTHON" "$ROOT/examples/pytorch/{example}" '
    hub = {
        "HF_HUB_CACHE": constants.HF_HUB_CACHE,
        "HF_HUB_DISABLE_TELEMETRY": 1,
        "HF_HUB_OFFLINE": 1,
    }
    return shell(script + shlex.join(map(str, arguments)), where, **hub)


def test_generated_text_is_that_of_the_whole_model(folder, tmp_path):
    tokenizer, prompt = AutoTokenizer.from_pretrained(folder), "The lighthouse keeper"
    tokens = AutoModelForCausalLM.from_pretrained(folder).generate(
        **tokenizer(prompt, return_tensors="pt"), max_new_tokens=20, do_sample=False
    )
    # The vocabulary does not divide among 3 ranks. The model comes by its name, from the cache.
    output = run("generate.py", 3, tmp_path, prompt, "--tokens", 20)
    assert tokenizer.decode(tokens[0]) in output and "3 ranks on rankwise" in output


def test_ddp_and_fsdp2_learn_the_text_alike(folder, tmp_path):
    text = tmp_path / "a text.txt"
    text.write_bytes(TEXT.encode("utf-8-sig"))
    losses, models = [], []
    for way in ([], ["--fsdp"]):
        saved = tmp_path / f"saved{len(way)}"
        arguments = [text, "--model", folder, "--steps", 3, "--length", 24, "--output", saved, *way]
        output = run("finetune.py", 2, tmp_path, *arguments)
        losses.append([float(loss) for loss in re.findall(r"loss ([\d.]+)", output)])
        models.append(AutoModelForCausalLM.from_pretrained(saved))
    assert len(losses[0]) == 3 and losses[1] == pytest.approx(losses[0], abs=1e-3)

    tokens = AutoTokenizer.from_pretrained(saved)(TEXT.replace("\r", "")[:100], return_tensors="pt")
    with torch.no_grad():
        before, *after = (
            model(**tokens, labels=tokens.input_ids).loss.item()
            for model in [AutoModelForCausalLM.from_pretrained(folder), *models]
        )
    assert after[0] < before - 0.3 and after[1] == pytest.approx(after[0], abs=1e-3)
