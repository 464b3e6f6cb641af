import io
import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import shardfmt
from shardfmt.cli import command
from tests.storage.remote.data import PER_SHARD, cached, write
from tests.storage.remote.servers import KEY, SECRET


def run(*arguments):
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False, standalone_mode=False)
    assert SECRET not in result.output
    return result.output


def png(shade):
    Image.new("L", (4, 4), shade).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_the_commands_take_a_url_and_never_print_its_secret(s3, url, tmp_path):
    s3.pipe({f"{url}/in/part-{n}.csv": f"id,name\n{n},n{n}\n".encode() for n in (2, 10)})
    base = url.replace("://", f"://{KEY}:{SECRET}@")
    assert f"{url}/a: 2 records" in run("pack", f"{base}/in/*.csv", "-o", f"{base}/a")
    assert f"{url}/a: 2 records" in run("info", f"{base}/a")
    assert '"n10"' in run("head", f"{base}/a", "--start", 1)
    assert not cached()
    assert f"{url}/b: 4 records" in run("merge", f"{base}/a", f"{base}/a", "-o", f"{base}/b")
    assert "2 records" in run("merge", f"{base}/a", "-o", tmp_path / "copy")
    s3.rm(f"{url}/b/index.msgpack")
    assert f"{url}/b: ok, 4 records" in run("repair", f"{base}/b")
    assert f"{url}/b: ok" in run("verify", f"{base}/b", "--deep")
    assert "2 records" in run("export", f"{base}/a", "-o", f"{base}/a.parquet")
    run("pack", f"{base}/in/part-2.csv", "-o", f"{base}/a", "--overwrite")
    assert "1 unlisted shard " in run("gc", f"{base}/a", "--older-than", 0)


def test_verify_reads_the_store_and_not_the_cache(s3, url):
    dataset = shardfmt.open(write(url, 1))
    dataset.take([0])
    (shard,) = s3.glob(f"{url}/*.shard")
    s3.pipe(shard, (intact := s3.cat(shard))[:80] + b"\xff" + intact[81:])
    assert json.loads(run("verify", url, "--json"))["damaged"] == [[0, 1]]
    assert f"ok, {PER_SHARD - 1} records" in run("repair", url, "-o", f"{url}-intact")


@pytest.mark.parametrize("scheme", ["s3", "memory"])
@pytest.mark.parametrize("to", ["parquet", "npz", "tfrecord"])
def test_an_export_to_a_url_packs_again_from_there(url, to, scheme):
    url = url.replace("s3", scheme, 1)
    write(f"{url}/data", 2)
    shardfmt.export(f"{url}/data", f"{url}/out", to=to, shard_size="20kB")
    with pytest.raises(shardfmt.ExistsError):
        shardfmt.export(f"{url}/data", f"{url}/out", to=to)
    shardfmt.export(f"{url}/data", f"{url}/out", to=to, overwrite=True)
    again = shardfmt.pack(f"{url}/out", f"{url}/again")
    np.testing.assert_equal(again.take(range(len(again))), shardfmt.open(f"{url}/data").take(range(2 * PER_SHARD)))


def test_storage_options_reach_every_file_of_a_pack(s3, url, proxy):
    names = [f"{split}/{label}/{n}.png" for split in ("train", "val") for label in ("cat", "dog") for n in (1, 2)]
    s3.pipe({f"{url}/in/{name}": png(shade) for shade, name in enumerate(names)})
    s3.pipe(f"{url}/list.csv", b"file\nval/dog/2.png\n")
    direct = {"endpoint_url": f"http://127.0.0.1:{proxy.upstream}"}
    splits = shardfmt.pack(f"{url}/in", f"{url}/out", storage_options=direct)
    assert splits["val"][3] == {"image": png(7), "label": 1, "path": "dog/2.png"}
    options = {"types": {"file": "image"}, "root": f"{url}/in", "storage_options": direct}
    assert shardfmt.pack(f"{url}/list.csv", f"{url}/listed", **options)[0]["file"] == png(7)
    assert not proxy.requests


def test_patterns_and_names_work_at_a_url(s3, url, out):
    for number in range(2):
        np.save(file := io.BytesIO(), np.arange(3) + 3 * number)
        s3.pipe(f"{url}/x-{number}.npy", file.getvalue())
    assert shardfmt.pack(f"id={url}/x-{{0..1}}.npy", out).column("id").tolist() == list(range(6))
    with pytest.raises(shardfmt.NotFoundError, match=f"{url}/y-"):
        shardfmt.pack(f"{url}/y-*.npy", out, overwrite=True)


def test_a_table_cannot_name_a_url(s3, url, proxy, tmp_path, out):
    s3.pipe(f"{url}/a.png", png(1))
    (tmp_path / "list.csv").write_text(f"file\n{url}/a.png\n")
    with pytest.raises(shardfmt.InputError, match="relative to root="):
        shardfmt.pack(tmp_path / "list.csv", out, types={"file": "image"}, root="")
    assert not proxy.requests
