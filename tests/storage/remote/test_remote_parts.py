from concurrent.futures import ThreadPoolExecutor

import shardfmt
from shardfmt.write.gc import collect
from tests.support import cli, write


def test_parts_in_a_bucket_outlast_gc_are_made_to_agree_and_are_committed_once(url, s3):
    write(url, {"x": "float64", "y": "label"}, [{"x": 0, "y": "a"}])

    def task(number):
        with shardfmt.PartWriter(url, job="j", part=number, types={"y": "label"}) as writer:
            writer.write({"x": (1, 2.5)[number], "y": "cb"[number]})
        return writer.receipt

    with ThreadPoolExecutor(4) as pool:
        receipts = list(pool.map(task, [0, 0, 1, 1]))
        collect(url, older_than=0)
        list(pool.map(lambda _: shardfmt.commit(url, receipts, mode="append"), range(2)))
    dataset = shardfmt.commit(url, receipts, mode="append")
    assert [(r["x"], dataset.classes("y")[r["y"]]) for r in dataset] == [(0, "a"), (1, "c"), (2.5, "b")]
    assert not [key for key in s3.find(url) if ".parts" in key]


def test_a_job_array_packs_from_a_bucket_into_one(url, s3):
    for number, text in enumerate(["1", "2.5"]):
        s3.pipe(f"{url}/in/{number}.csv", f"n\n{text}\n".encode())
    shardfmt.pack(f"{url}/in/*.csv", f"{url}/out", part="1/2")
    assert "missing: 0." in cli("commit", f"{url}/out").stderr
    shardfmt.pack(f"{url}/in/*.csv", f"{url}/out", part="0/2")
    assert "2 records" in cli("commit", f"{url}/out").stdout
    assert shardfmt.open(f"{url}/out").column("n").tolist() == [1, 2.5]


def test_storage_options_reach_every_step(url, proxy):
    options = {"endpoint_url": f"http://127.0.0.1:{proxy.upstream}"}  # Past the proxy, which the environment names.
    with shardfmt.PartWriter(url, job="j", part=0, storage_options=options) as writer:
        writer.write({"x": 1})
    receipts = [writer.receipt, shardfmt.pack({"x": [2.5]}, url, job="j", part=1, storage_options=options)]
    assert shardfmt.commit(url, receipts, storage_options=options).column("x").tolist() == [1, 2.5]
    assert not proxy.requests


def test_gc_gives_up_parts_in_a_bucket_once_they_are_old_enough(url, s3):
    shardfmt.pack({"x": [1, 2]}, url, part="0/2")
    assert collect(url, parts=True).size == 0
    assert collect(url, parts=True, older_than=0).size > 0
    assert s3.find(url) == []
