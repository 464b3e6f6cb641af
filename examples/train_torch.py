"""Train a small classifier in PyTorch, on data sets with the fields `image` (uint8) and `label` (0 to 9)."""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader

from adapters.torch import ShardDataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("train")
parser.add_argument("test")
parser.add_argument("--epochs", type=int, default=5)
args = parser.parse_args()

torch.manual_seed(0)
train = DataLoader(ShardDataset(args.train), batch_size=128, shuffle=True)
test = DataLoader(ShardDataset(args.test), batch_size=1024)

model = nn.Sequential(nn.Flatten(), nn.Linear(train.dataset[0]["image"].numel(), 256), nn.ReLU(), nn.Linear(256, 10))
optimizer = torch.optim.Adam(model.parameters())
for _ in range(args.epochs):
    for batch in train:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch["image"] / 255), batch["label"].long()).backward()
        optimizer.step()

with torch.no_grad():
    right = sum((model(batch["image"] / 255).argmax(1) == batch["label"]).sum().item() for batch in test)
print(f"PyTorch test accuracy: {right / len(test.dataset):.1%}")
