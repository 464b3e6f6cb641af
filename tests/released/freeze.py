"""How `files/` was made, with release 0.1.0 (commit e3d3919). Those files are never changed or made again."""

import json
import os
import sys
from itertools import islice
from pathlib import Path

import shardfmt
from tests.released import cases
from tests.support import write


def freeze(folder):
    folder.mkdir()
    os.chdir(folder)
    records = [cases.record(i, cases.ramps(3)) for i in range(cases.RECORDS)]
    write("every-type", cases.EVERY_TYPE, records, shard_size=cases.SHARD_SIZE, metadata={"from": "0.1.0"})
    write("large", cases.LARGE, map(cases.large_record, range(3)))
    write("compressed", cases.EVERY_TYPE, [row | {"text": "la" * 99} for row in records[:5]], compress=True)
    write("ramps", {"image": "image"}, [{"image": cases.ramps(cases.SIDE)}])
    for part, (pet, weight) in enumerate([("dog", 3), ("cat", 0.5)]):  # The commit must reconcile types and classes.
        Path(f"{part}.csv").write_text(f"pet,weight\n{pet},{weight}\n")
    for part in range(2):
        shardfmt.pack(["0.csv", "1.csv"], "parts", types={"pet": "label"}, part=(part, 2))
    with shardfmt.Writer("unfinished", {"id": "int64"}, job="ids", shard_size=64) as writer:
        writer.write_batch({"id": list(range(10))})
        writer.__exit__(KeyboardInterrupt, KeyboardInterrupt())
    states = []
    for name, view in cases.views(shardfmt.open("every-type")).items():
        for options in cases.ORDERS[::3]:
            list(islice(loader := shardfmt.Loader(view, fields="id", **options), 2))
            states.append(
                {"view": name, "state": loader.state_dict(), "rest": cases.resumed(view, loader.state_dict())}
            )
    expected = {"answers": cases.answers(Path()), "crops": cases.crops(Path()), "states": states}
    Path("expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    freeze(Path(sys.argv[1]))
