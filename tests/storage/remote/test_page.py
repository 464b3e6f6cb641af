import pyarrow as pa
import pyarrow.parquet as pq

import shardfmt
from tests import pages


def test_the_code_on_the_page_of_object_stores_runs(s3, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for bucket in ("raw", "sets"):
        s3.mkdir(bucket)
    pq.write_table(pa.table({"n": [1, 2, 3]}), "raw/train-0.parquet", filesystem=s3)
    pages.run(pages.blocks("docs/object-stores.md"))
    assert shardfmt.open("s3://sets/train").column("n").tolist() == [1, 2, 3]
    assert list(tmp_path.glob("scratch/**/*.shard"))
