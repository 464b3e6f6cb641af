"""Pack text files as blocks of tokens, and train a model of the next token on them in PyTorch.

python examples/train_tokens.py docs/*.md -o data/tokens
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import nn

import shardfmt
from adapters.torch import ShardLoader

EOS = 256  # A token is a byte here. Put your tokenizer in its place.
CONTEXT = 64

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("texts", nargs="+", type=Path)
parser.add_argument("-o", "--out", required=True)
parser.add_argument("--epochs", type=int, default=5)
args = parser.parse_args()

# The documents are joined, with EOS after each, and cut into blocks. One token more gives each position its target.
documents = [{"tokens": np.fromfile(path, np.uint8)} for path in args.texts]
data = shardfmt.pack(documents, args.out, blocks=CONTEXT + 1, dtype="uint16", eos=EOS, overwrite=True)
train, validation = (
    ShardLoader(part, batch_size=32, shuffle=True, fields="tokens", cast={"tokens": "int64"})
    for part in data.split([0.9, 0.1])
)

torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(EOS + 1, 64), nn.Linear(64, EOS + 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)


def losses(tokens):
    return nn.functional.cross_entropy(model(tokens[:, :-1]).transpose(1, 2), tokens[:, 1:], reduction="none")


for _ in range(args.epochs):
    for tokens in train:
        optimizer.zero_grad()
        losses(tokens).mean().backward()
        optimizer.step()

with torch.no_grad():
    print(f"{len(data):,} blocks, validation loss: {torch.cat([losses(tokens) for tokens in validation]).mean():.2f}")
