"""Generates text on the CPU, with a GPT-2 whose layers are split among the ranks.

    rankwise run -n 2 -- python generate.py "The lighthouse keeper"
    torchrun --nproc-per-node 2 generate.py "The lighthouse keeper" --model FOLDER

Each rank holds its share of every layer's attention heads and hidden units, and of the vocabulary.
So each token takes two small sums for each layer, and their latency shows in the speed.

It needs the package transformers. The default model is distilgpt2, by Hugging Face (Apache 2.0).
"""

import argparse
import time
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor
from transformers import AutoConfig, AutoTokenizer, GPT2LMHeadModel


def share(count: int, unit: int = 1) -> slice:
    """This rank's part of `count` things, each `unit` wide."""
    rank, size = dist.get_rank(), dist.get_world_size()
    return slice(count * rank // size * unit, count * (rank + 1) // size * unit)


class Block:
    """This rank's part of a layer. GPT-2 keeps a weight with a row for each input."""

    def __init__(self, whole: Any, config: Any, positions: int) -> None:
        attention, hidden = whole.attn, whole.mlp
        self.head_width = config.n_embd // config.n_head
        heads, units = share(config.n_head, self.head_width), share(len(hidden.c_fc.bias))
        self.norms = whole.ln_1, whole.ln_2
        self.scale, self.activation = attention.scaling, hidden.act

        def own_heads(values: Tensor) -> Tensor:  # Of the queries, the keys and the values.
            return torch.unflatten(values, -1, (3, -1))[..., heads].flatten(-2)

        self.to_heads = own_heads(attention.c_attn.weight).T.contiguous()
        self.to_heads_bias = own_heads(attention.c_attn.bias)
        self.from_heads = attention.c_proj.weight[heads].T.contiguous()
        self.to_units = hidden.c_fc.weight[:, units].T.contiguous()
        self.to_units_bias = hidden.c_fc.bias[units]
        self.from_units = hidden.c_proj.weight[units].T.contiguous()
        self.biases = attention.c_proj.bias, hidden.c_proj.bias
        self.heads = (heads.stop - heads.start) // self.head_width
        self.cache = torch.empty(2, self.heads, positions, self.head_width)  # Keys, then values.

    def __call__(self, x: Tensor, start: int) -> Tensor:
        """`x` is the whole prompt, or else the one token at `start`."""
        end = start + len(x)
        parts = F.linear(self.norms[0](x), self.to_heads, self.to_heads_bias)
        parts = parts.view(len(x), 3, self.heads, self.head_width).permute(1, 2, 0, 3)
        self.cache[:, :, start:end] = parts[1:]
        keys, values = self.cache[:, None, :, :end]
        mixed = F.scaled_dot_product_attention(
            parts[:1], keys, values, is_causal=start == 0, scale=self.scale
        )
        x = x + summed(F.linear(mixed[0].transpose(0, 1).flatten(1), self.from_heads))
        x = x + self.biases[0]
        units = self.activation(F.linear(self.norms[1](x), self.to_units, self.to_units_bias))
        return x + summed(F.linear(units, self.from_units)) + self.biases[1]  # type: ignore[no-any-return]


def summed(part: Tensor) -> Tensor:
    dist.all_reduce(part)
    return part


class Model:
    def __init__(self, name: str, positions: int) -> None:
        whole: Any = GPT2LMHeadModel.from_pretrained(name, dtype=torch.float32)
        body = whole.transformer
        self.embedding, self.places, self.norm = body.wte.weight, body.wpe.weight, body.ln_f
        self.blocks = [Block(block, whole.config, positions) for block in body.h]
        self.words = share(whole.config.vocab_size)
        self.to_words = whole.lm_head.weight[self.words]

    def likeliest_after(self, tokens: list[int], start: int) -> int:
        x = self.embedding[tokens] + self.places[start : start + len(tokens)]
        for block in self.blocks:
            x = block(x, start)
        score, word = F.linear(self.norm(x[-1]), self.to_words).max(0)
        own = torch.tensor([score, word + self.words.start], dtype=torch.float64)
        candidates = own.new_empty(2 * dist.get_world_size())
        dist.all_gather_single(candidates, own)
        return int(candidates[1::2][candidates[::2].argmax()])

    def generate(self, prompt: list[int], count: int) -> Iterator[int]:
        token = self.likeliest_after(prompt, 0)
        yield token
        for position in range(len(prompt), len(prompt) + count - 1):
            token = self.likeliest_after([token], position)
            yield token


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description="Generates text with tensor parallelism.")
    parser.add_argument("prompt")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="on the hub, or a folder")
    parser.add_argument("--tokens", type=int, default=100, help="how many to generate")
    parser.add_argument("--backend", default="rankwise", help="such as gloo, to compare")
    options = parser.parse_args()
    try:
        config = AutoConfig.from_pretrained(options.model)
        tokenizer = AutoTokenizer.from_pretrained(options.model)
    except (OSError, ValueError) as error:
        parser.error(f"cannot load the model {options.model}: {error}")
    if config.model_type != "gpt2":
        parser.error(f"{options.model} is a {config.model_type}, and this program splits a GPT-2")
    if not tokenizer("a")["input_ids"]:
        parser.error(f"{options.model} has no tokenizer's files")
    prompt = tokenizer(options.prompt)["input_ids"] or [config.bos_token_id]
    if options.tokens < 1:
        parser.error(f"--tokens must be 1 or more, not {options.tokens}")
    if len(prompt) + options.tokens > config.n_positions:
        parser.error(
            f"the prompt's {len(prompt)} tokens and {options.tokens} more exceed the model's "
            f"{config.n_positions}"
        )

    dist.init_process_group(options.backend)
    size = dist.get_world_size()
    if size > config.n_head:
        parser.error(f"{size} ranks cannot share the model's {config.n_head} heads")
    model = Model(options.model, len(prompt) + options.tokens)
    dist.barrier()
    start = time.perf_counter()
    tokens = list(model.generate(prompt, options.tokens))
    speed = len(tokens) / (time.perf_counter() - start)
    if dist.get_rank() == 0:
        print(tokenizer.decode(prompt + tokens))
        print(f"{size} ranks on {options.backend}: {speed:.1f} tokens a second")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
