"""Packing chats, beside `datasets.map` with `apply_chat_template` on two processes: a table with the targets.

Each side goes from a JSON Lines file to tokens on disk, in a process of its own that has done its imports and loaded
the tokenizer once. The baseline makes no loss mask, which a template without generation markers cannot give it.
"""

import argparse
import json
import multiprocessing
import resource
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from benchmarks import tables
from benchmarks.timing import take_turns, timed


def write_chats(path: Path, count: int) -> Path:
    """One to five questions and answers each, cut at random from the prose of Python's own help."""
    rng = np.random.default_rng(0)
    words = " ".join(topics.values()).split()

    def message(role: str, usual_words: int) -> dict[str, str]:
        size = 1 + int(rng.lognormal(np.log(usual_words), 0.6))
        start = rng.integers(len(words) - size)
        return {"role": role, "content": " ".join(words[start : start + size])}

    with path.open("w") as file:
        for _ in range(count):
            turns = [(message("user", 20), message("assistant", 70)) for _ in range(rng.integers(1, 6))]
            print(json.dumps({"messages": [each for turn in turns for each in turn]}), file=file)
    return path


def with_shardfmt(path: Path, name: str, out: str) -> Any:
    import shardfmt

    return shardfmt.pack(path, f"{out}/data", tokenizer=name)


def with_datasets(path: Path, name: str, out: str) -> Any:
    import datasets
    from transformers import AutoTokenizer

    datasets.disable_progress_bars()
    tokenizer = AutoTokenizer.from_pretrained(name)
    chats = datasets.Dataset.from_json(str(path), cache_dir=out)
    return chats.map(
        lambda batch: {"input_ids": tokenizer.apply_chat_template(batch["messages"], return_dict=False)},
        batched=True,
        num_proc=2,
        remove_columns="messages",
    )


Side = Callable[[Path, str, str], Any]


def seconds(side: Side, path: Path, name: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        return timed(partial(side, path, name, out))


def tokens(side: Side, path: Path, name: str) -> list[list[int]]:
    with tempfile.TemporaryDirectory() as out:
        return [list(map(int, record["input_ids"])) for record in side(path, name, out)]


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def rows(root: Path, count: int, name: str, rounds: int) -> Iterator[list[str]]:
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as ours, ProcessPoolExecutor(1, spawn) as theirs:
        sides = {"ours": (ours, with_shardfmt), "theirs": (theirs, with_datasets)}

        def run(side: str, function: Callable[..., Any], path: Path) -> Any:
            process, how = sides[side]
            return process.submit(function, how, path, name).result()

        few = write_chats(root / "few.jsonl", 200)
        if run("ours", tokens, few) != run("theirs", tokens, few):
            raise SystemExit("The two sides give different tokens.")
        chats = write_chats(root / "chats.jsonl", count)
        medians = take_turns({side: partial(run, side, seconds, chats) for side in sides}, rounds)
        yield tables.compared(f"packing {count:,} chats / `datasets.map` on 2 processes", count, **medians, target=1)

        before = ours.submit(peak_megabytes).result()
        run("ours", seconds, write_chats(root / "more.jsonl", 4 * count))
        after = ours.submit(peak_megabytes).result()
        result = "met" if after <= 1.1 * before else "missed"
        yield ["peak memory for 4 times the chats", f"{after:.0f} MB", f"{after / before:.2f}", "1.1", result]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.chats", description=__doc__)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--chats", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        tables.show(rows(Path(root), args.chats, args.tokenizer, args.rounds))


if __name__ == "__main__":
    main()
