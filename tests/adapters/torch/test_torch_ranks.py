import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import shardfmt
from tests.loopback import free_port
from tests.support import write_ids


@pytest.mark.parametrize("ranks", [2, 3])
def test_real_ranks_get_each_record_once_and_none_hangs(tmp_path, out, ranks):
    write_ids(out, 25, shard_size="1MiB")  # One shard, and one record more than the full steps hold.
    launch = [
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={ranks}",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    command = [sys.executable, *launch, Path(__file__).with_name("rank_job.py"), out, tmp_path, "4"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    done = subprocess.run(command, capture_output=True, text=True, timeout=400, env=os.environ | loopback)
    assert done.returncode == 0, done.stderr
    for rank in range(ranks):
        loader = shardfmt.Loader(out, batch_size=4, shuffle=True, fields="id", rank=rank, world_size=ranks)
        expected = [i for _ in range(2) for batch in loader for i in batch.tolist()]
        seen, mixture, mean = json.loads((tmp_path / f"{rank}.json").read_text())
        parts = shardfmt.concat({"a": shardfmt.open(out)[:9], "b": shardfmt.open(out)[9:]})
        mixing = {"shuffle": True, "fields": "id", "weights": {"a": 1, "b": 1}, "rank": rank, "world_size": ranks}
        assert mixture == [batch.tolist() for batch in shardfmt.Loader(parts, batch_size=4, **mixing)]
        assert (len(seen), mean) == (6, 12)
        assert {name: [i for batch in batches for i in batch] for name, batches in seen.items()} == dict.fromkeys(
            seen, expected
        )
