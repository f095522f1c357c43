"""Trains a small network on Fashion-MNIST with DistributedDataParallel.

    rankwise run -n 2 -- python train.py
    mpirun -n 2 python train.py
    torchrun --nproc-per-node 2 train.py

Fashion-MNIST is by Han Xiao, Kashif Rasul and Roland Vollgraf (Zalando Research, MIT licence).
Debian has it as dataset-fashion-mnist.
"""

import argparse
import gzip
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import rankwise
import rankwise.torch


def load(folder: Path, part: str) -> tuple[torch.Tensor, torch.Tensor]:
    def read(name: str, header_bytes: int) -> torch.Tensor:
        data = bytearray(gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()))
        return torch.frombuffer(data, dtype=torch.uint8, offset=header_bytes)

    return read("images-idx3", 16).view(-1, 28 * 28), read("labels-idx1", 8).long()


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a small network on Fashion-MNIST.")
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"{options.data} is missing: install dataset-fashion-mnist, or give --data")

    dist.init_process_group("rankwise", init_method="rankwise://")
    job, device = rankwise.torch.job(), rankwise.torch.device()
    if job.rank == 0:
        print(f"{job.size} ranks, on {device.type}")

    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(28 * 28, 128), nn.ReLU(), nn.Linear(128, 10)).to(device)
    model = nn.parallel.DistributedDataParallel(network)
    criterion = nn.CrossEntropyLoss()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

    dataset = TensorDataset(*load(options.data, "train"))
    sampler = rankwise.DistributedSampler(job.world, len(dataset), 240, seed=0)
    loader = DataLoader(dataset, batch_sampler=sampler)
    test_images, test_labels = (
        part[job.rank :: job.size].to(device) for part in load(options.data, "t10k")
    )

    for epoch in range(options.epochs):
        for images, labels in loader:
            optimizer.zero_grad()
            criterion(model(images.to(device) / 255), labels.to(device)).backward()
            optimizer.step()

        with torch.no_grad():
            right = network(test_images / 255).argmax(1) == test_labels
        tally = torch.tensor([int(right.sum()), len(right)], device=device)
        dist.all_reduce(tally)
        if job.rank == 0:
            print(f"epoch {epoch + 1}: test accuracy {tally[0] / tally[1]:.1%}")

    dist.destroy_process_group()


if __name__ == "__main__":
    main()
