"""Pack a file of chats, and fine-tune a model on packed rows: in a plain loop, and then with Transformers' Trainer.

python examples/train_chats.py chats.jsonl -o runs/chats

It first shows that the loss on packed rows is the loss on the assistants' tokens of the same chats, one by one.
"""

import argparse
from itertools import islice

import torch
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

import shardfmt
from adapters.torch import ShardDataset, ShardLoader, collate_packed

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("chats")
parser.add_argument("-o", "--out", required=True)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--length", type=int, default=512)
parser.add_argument("--batch-size", type=int, default=2)
parser.add_argument("--steps", type=int, default=3)
parser.add_argument("--learning-rate", type=float, default=5e-5)
args = parser.parse_args()

# The same as: shardfmt pack CHATS --tokenizer MODEL -o OUT/data
chats = shardfmt.pack(args.chats, f"{args.out}/data", tokenizer=args.model, overwrite=True)
rows = chats.sequences(args.length, whole=True, labels=True)
print(f"{len(chats):,} chats in {len(rows):,} rows of {args.length:,} tokens")

arguments = TrainingArguments(
    args.out,
    max_steps=args.steps,
    per_device_train_batch_size=args.batch_size,
    per_device_eval_batch_size=args.batch_size,
    learning_rate=args.learning_rate,
    save_strategy="no",
    disable_tqdm=True,
)
device = arguments.device
model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32).to(device)
trainer = Trainer(model, arguments, train_dataset=ShardDataset(rows), data_collator=collate_packed)
last_rows = rows[-args.batch_size :]  # They hold the most chats.


@torch.no_grad()
def loss_one_by_one(view):
    total = 0.0
    learned = 0
    for row in range(len(view)):
        for _, number in view.origin(row):
            chat = chats[number]
            tokens = torch.tensor(chat["input_ids"][: args.length].tolist(), device=device)
            is_learned = torch.tensor(chat["loss_mask"][1 : args.length] == 1, device=device)
            logits = model(tokens[None]).logits[0, :-1]
            total += torch.nn.functional.cross_entropy(
                logits[is_learned], tokens[1:][is_learned], reduction="sum"
            ).item()
            learned += int(is_learned.sum())
    return total / learned


@torch.no_grad()
def packed_loss(view):
    (batch,) = ShardLoader(view, batch_size=len(view), device=device)
    return model.eval()(**batch).loss.item()


print(f"loss of packed rows: {packed_loss(last_rows):.5f}")
print(f"loss in Trainer: {trainer.evaluate(ShardDataset(last_rows))['eval_loss']:.5f}")
print(f"loss of their chats one by one: {loss_one_by_one(last_rows):.5f}")

model.train()
optimizer = torch.optim.AdamW(model.parameters(), lr=args.learning_rate)
for batch in islice(ShardLoader(rows, batch_size=args.batch_size, shuffle=True, device=device), args.steps):
    model(**batch).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(f"loss after the plain loop: {packed_loss(last_rows):.5f}")

trainer.train()
print(f"loss after Trainer: {packed_loss(last_rows):.5f}")
