"""Runs on a local Ray, in the current folder, what test_ray.py then looks at."""

import contextlib
import json
import os
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import ray
import s3fs
from click.testing import CliRunner

import shardfmt
from adapters.ray import ShardDatasink, ShardDatasource, pack
from shardfmt.cli import command
from tests import pages
from tests.storage.remote.servers import environment, s3_server

HERE = Path.cwd()


class DiesOnce(ShardDatasink):
    """The worker of task 1 dies when its part is whole, but before Ray has the receipt."""

    def write(self, blocks, ctx):
        receipt = super().write(blocks, ctx)
        if ctx.task_idx == 1 and not (HERE / "died").exists():
            (HERE / "died").touch()
            os._exit(1)
        return receipt


def widen(row):
    i = row["id"]
    return {"id": i, "y": "cba"[i // 14], "x": np.full((2, 3), i, np.uint8), "boxes": np.ones((i % 3 + 1, 4), "f4")}


def refuse_one(row):
    return {"id": 300 if row["id"] == 3 else row["id"]}


def main(mixed):
    rows = ray.data.range(40, override_num_blocks=4)
    rows.map(widen).write_datasink(DiesOnce("retried", types={"y": "label"}))

    sink = ShardDatasink("twice", mode="append")
    for _ in range(2):
        rows.filter(lambda row: row["id"] >= 35).write_datasink(sink)

    with contextlib.suppress(shardfmt.SchemaError):
        rows.map(refuse_one).write_datasink(ShardDatasink("failed", types={"id": "uint8"}))

    read = ray.data.read_datasource(ShardDatasource(mixed), override_num_blocks=3)
    stored = shardfmt.open(mixed)
    types = {name: field for name, field in stored.schema.items() if name != "extra"}
    read.write_datasink(ShardDatasink("copied", types=types, classes={"kind": stored.classes("kind")}))

    s3fs.S3FileSystem().mkdir("bucket")
    rows.write_datasink(ShardDatasink("s3://bucket/rows"))
    # Workers refuse a data set whose options have not reached them.
    source = ShardDatasource("s3://bucket/rows", storage_options={"endpoint_url": os.environ["AWS_ENDPOINT_URL"]})
    ray.data.read_datasource(source).write_datasink(ShardDatasink("from-bucket"))

    packed = CliRunner().invoke(command, ["pack", "in", "-o", "packed", "--ray", "--type", "n=int8", "--on-error=skip"])
    refused = CliRunner().invoke(command, ["pack", "in", "-o", "refused", "--ray", "--type", "n=int8"])
    Path("said.json").write_text(json.dumps({"packed": packed.output, "refused": str(refused.exception)}))
    pack("in", "doubled", transform=lambda batch: {"n": batch["n"][batch["n"] > 1] * 2}, workers=1, parts=3)

    pages.write_photos()
    pq.write_to_dataset(pa.table({"kind": ["click", "view"]}), "events")
    pages.run(filter(pages.needs_ray, pages.blocks("docs/many-writers.md")))


def run(mixed):
    ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=100 * 2**20)
    try:
        ray.data.DataContext.get_current().execution_options.preserve_order = True
        main(mixed)
    finally:
        ray.shutdown()


if __name__ == "__main__":
    with s3_server(HERE) as port:
        os.environ.update(environment(port), SHARDFMT_CACHE_DIR=str(HERE / "cache"))
        run(sys.argv[1])
