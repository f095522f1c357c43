"""Fine-tunes a language model on a text file, with DDP or FSDP2.

    rankwise run -n 2 -- python finetune.py book.txt --output tuned
    torchrun --nproc-per-node 2 finetune.py book.txt --fsdp --model FOLDER

It needs the package transformers. The default model is distilgpt2, by Hugging Face (Apache 2.0).
Nothing here is particular to Rankwise but the backend's name.
"""

import argparse
import itertools
import os
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from transformers import AutoModelForCausalLM, AutoTokenizer


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {text}")
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Fine-tunes a language model on a text file.")
    parser.add_argument("text", type=Path, help="a file in UTF-8")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="on the hub, or a folder")
    parser.add_argument("--output", type=Path, help="the folder in which to save the model")
    parser.add_argument("--fsdp", action="store_true", help="shard the model among the ranks")
    parser.add_argument("--steps", type=positive, default=50)
    parser.add_argument("--batch", type=positive, default=1, help="sequences for each rank")
    parser.add_argument("--length", type=positive, default=64, help="tokens in a sequence")
    parser.add_argument("--rate", type=float, default=5e-5, help="AdamW's learning rate")
    parser.add_argument("--backend", default="rankwise", help="such as gloo, to compare")
    options = parser.parse_args()
    try:
        options.text = options.text.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {options.text}: {error}")
    if options.length < 2:
        parser.error("--length must be 2 or more, since each token is predicted from earlier ones")
    try:
        if options.output:  # Now, and not only after the training.
            options.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot make the folder {options.output}: {error.strerror}")
    return options


def batches(tokens: list[int], options: argparse.Namespace) -> Iterator[torch.Tensor]:
    """This rank's, from one epoch after another."""
    needed = options.length * options.batch * dist.get_world_size()
    if len(tokens) < needed:
        raise SystemExit(f"the text has {len(tokens)} tokens, but one step needs {needed}")
    whole = len(tokens) // options.length * options.length
    dataset = TensorDataset(torch.tensor(tokens[:whole]).view(-1, options.length))
    sampler: DistributedSampler[Any] = DistributedSampler(dataset, drop_last=True)
    for epoch in itertools.count():
        sampler.set_epoch(epoch)
        for (batch,) in DataLoader(dataset, options.batch, sampler=sampler, drop_last=True):
            yield batch


def distribute(network: Any, device: torch.device, sharded: bool) -> nn.Module:
    if not sharded:
        return nn.parallel.DistributedDataParallel(network.to(device))
    mesh = dist.device_mesh.init_device_mesh(device.type, (dist.get_world_size(),))
    stacks = [module for module in network.modules() if isinstance(module, nn.ModuleList)]
    for module in [*max(stacks, key=len), network]:  # The longest holds the transformer's blocks.
        fully_shard(module, mesh=mesh)
    return network  # type: ignore[no-any-return]


def main() -> None:
    options = parse()
    dist.init_process_group(options.backend)
    rank, size = dist.get_rank(), dist.get_world_size()
    device = torch.device("cpu")
    if options.backend == "rankwise":
        import rankwise.torch

        device = rankwise.torch.device()
    elif options.backend == "nccl":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)

    try:
        network: Any = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
        tokenizer = AutoTokenizer.from_pretrained(options.model)
    except (OSError, ValueError) as error:
        raise SystemExit(f"cannot load the model {options.model}: {error}") from None
    if not tokenizer("a")["input_ids"]:
        raise SystemExit(f"{options.model} has no tokenizer's files")
    if options.length > (longest := network.config.max_position_embeddings):
        raise SystemExit(f"--length is {options.length}, but the model takes {longest} tokens")
    tokens = tokenizer(options.text, verbose=False)["input_ids"]
    torch.manual_seed(rank)  # For dropout.
    model = distribute(network.train(), device, options.fsdp)
    optimizer = torch.optim.AdamW(model.parameters(), lr=options.rate, fused=True)

    seconds = []
    for step, batch in enumerate(itertools.islice(batches(tokens, options), options.steps), 1):
        start = time.perf_counter()
        loss = model(batch.to(device), labels=batch.to(device)).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        total = loss.detach()
        dist.all_reduce(total)
        mean = total.item() / size
        seconds.append(time.perf_counter() - start)
        if rank == 0:
            print(f"step {step}: loss {mean:.4f}", flush=True)
    if rank == 0:
        speed = size * options.batch * options.length / statistics.median(seconds)
        print(f"{size} ranks on {options.backend}: {speed:.1f} tokens a second")

    if options.output:
        gathered = StateDictOptions(full_state_dict=True, cpu_offload=True)
        weights = get_model_state_dict(model, options=gathered)
        if rank == 0:
            whole: Any = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
            whole.load_state_dict(weights)  # Tied weights are then saved once.
            whole.save_pretrained(options.output)
            tokenizer.save_pretrained(options.output)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
