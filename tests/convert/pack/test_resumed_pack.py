import os
import subprocess
import sys
import time

import pytest

import shardfmt
from tests.convert.inputs import contents, save
from tests.support import files

# Stops for good once so many shards are staged, so that the kill does not depend on timing.
STALLING = """
import sys, time, shardfmt
from shardfmt.convert.sources.tables import csv
from shardfmt.write.shard_file import ShardFile

csv.CHUNK_SIZE, finish, done = 400, ShardFile.finish, []
def stalling(shard):
    if len(done) == int(sys.argv[1]):
        open("stalled", "w").close()
        time.sleep(100)
    done.append(shard)
    return finish(shard)
ShardFile.finish = stalling
shardfmt.pack("t.csv", "out", types={"y": "uint8"}, on_error=sys.argv[2], shard_size=2400)
"""


@pytest.mark.parametrize(
    ("last", "shards", "on_error"),
    [("1", 3, "raise"), ("1", 3, "skip"), ("0.5", 3, "raise"), ("0.5", 14, "raise")],
    ids=["plain", "with skips", "before types widen", "after types widen"],
)
@pytest.mark.usefixtures("small_chunks")
def test_a_killed_pack_resumes_to_the_files_of_an_unbroken_one(caplog, last, shards, on_error):
    caplog.set_level("INFO")
    rows = "".join(f"{i},{300 if on_error == 'skip' and i % 7 == 0 else 1}\n" for i in range(1000))
    save("t.csv", f"x,y\n{rows}{last},1\n")
    with subprocess.Popen([sys.executable, "-c", STALLING, str(shards), on_error]) as child:
        while not os.path.exists("stalled"):
            assert child.poll() is None
            time.sleep(0.02)
        child.kill()
    options = {"types": {"y": "uint8"}, "on_error": on_error, "shard_size": 2400}
    with pytest.raises(shardfmt.ConflictError):
        shardfmt.pack("t.csv", "out", resume=True, missing=["?"], **options)
    resumed = shardfmt.pack("t.csv", "out", resume=True, **options)
    assert "resuming after" in caplog.text
    assert contents(resumed) == contents(shardfmt.pack("t.csv", "whole", **options))
    assert files("out") == files("whole")
