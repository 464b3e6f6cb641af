"""Pack text corpora, mix them, and train a tiny language model on several ranks, from the last checkpoint if any.

    torchrun --nproc-per-node 2 examples/train_mixture.py data/lm web.jsonl=0.7 code.jsonl=0.2 books.jsonl=0.1

Kill it at any time. Start it again with other ranks, weights and corpora: each corpus continues where it stopped.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import shardfmt
from adapters.torch import ShardLoader

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("folder", type=Path, help="for the data sets, the checkpoint, and a log of the rows of each rank")
parser.add_argument("corpora", nargs="+", metavar="FILE=WEIGHT", help='files with a field "text"')
parser.add_argument("--tokenizer", default="gpt2", help="a name on the Hugging Face Hub, or a tokenizer.json")
parser.add_argument("--length", type=int, default=64, help="tokens in a row")
parser.add_argument("--steps", type=int, default=200, help="counting those before the checkpoint")
args = parser.parse_args()

dist.init_process_group("gloo")
rows, weights = {}, {}
for corpus in args.corpora:
    file, weight = corpus.rsplit("=", 1)
    path = args.folder / (name := Path(file).name.split(".")[0])
    if dist.get_rank() == 0 and not (path / "index.msgpack").exists():
        shardfmt.pack(file, path, tokenizer=args.tokenizer)
    dist.barrier()
    documents = shardfmt.open(path, fields="input_ids")
    rows[name] = documents.sequences(args.length, labels=True)
    weights[name] = float(weight)
loader = ShardLoader(shardfmt.concat(rows), batch_size=4, shuffle=True, weights=weights, epoch_size=10**9, index=True)

torch.manual_seed(0)
vocabulary = documents.metadata["vocab_size"]
model = nn.Sequential(nn.Embedding(vocabulary, 16), nn.Linear(16, vocabulary))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
step, checkpoint = 0, args.folder / "checkpoint.pt"
stateful = {"loader": loader, "model": model, "optimizer": optimizer}
if checkpoint.exists():
    saved = torch.load(checkpoint)
    step = saved["step"]
    for name, each in stateful.items():
        each.load_state_dict(saved[name])

parallel = nn.parallel.DistributedDataParallel(model)
names, starts = list(rows), torch.tensor([0, *map(len, rows.values())]).cumsum(0)
with open(args.folder / f"rows-from-{step}-rank-{dist.get_rank()}.log", "w", buffering=1) as log:
    for step, batch in zip(range(step + 1, args.steps + 1), loader, strict=False):  # noqa: B020
        logits = parallel(batch["input_ids"][:, :-1]).transpose(1, 2)
        loss = nn.functional.cross_entropy(logits, batch["labels"][:, 1:])  # It skips the labels that are -100.
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for source, index in zip(batch["__source__"], batch["__index__"], strict=True):
            print(step, names[source], int(index - starts[source]), file=log)
        if step % 10 == 0:
            dist.barrier()
            if dist.get_rank() == 0:  # The state is the same on every rank.
                torch.save({"step": step} | {n: each.state_dict() for n, each in stateful.items()}, f"{checkpoint}.new")
                os.replace(f"{checkpoint}.new", checkpoint)
                passes = ", ".join(f"{n} {group['passes']:.2f}" for n, group in loader.stats()["groups"].items())
                print(f"step {step}: loss {loss.item():.2f}, passes: {passes}", flush=True)
del parallel  # It would keep the threads of the group running while Python exits.
dist.destroy_process_group()
