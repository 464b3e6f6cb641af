"""`verify`, `repair`, `merge` and `gc` from Python."""

import json

import pytest

import shardfmt
from tests.support import cli, flip, shard_paths, write_ids


def test_verify_gives_the_report_that_the_command_prints_and_repair_leaves_out_the_damage(out, tmp_path):
    assert shardfmt.verify(write_ids(out, 50)).ok
    flip(shard_paths(out)[0], shardfmt.open(out)._source.shards.open(0).table)
    report = shardfmt.verify(out)
    assert (report.ok, bool(report), report.records, report.damaged) == (False, False, 50, [[0, 1]])
    assert report.to_dict() == json.loads(cli("verify", out, "--json").stdout)
    (out / "index.msgpack").unlink()
    assert not (in_place := shardfmt.repair(out)).ok
    assert "takes its place" in in_place.remarks[0]
    copy = shardfmt.repair(out, tmp_path / "copy")
    assert (copy.ok, copy.records, copy.lost) == (True, 49, [[0, 1]])


def test_merge_opens_its_result_and_gc_frees_what_an_overwrite_left(out, tmp_path):
    a, b = write_ids(tmp_path / "a", 3), write_ids(tmp_path / "b", 2)
    assert shardfmt.merge([a, b], out).column("id").tolist() == [0, 1, 2, 0, 1]
    assert len(shardfmt.merge([b], out, overwrite=True)) == 2
    assert [shardfmt.gc(out, dry_run=dry, older_than=0).shards for dry in (True, False, False)] == [1, 1, 0]
    with pytest.raises(shardfmt.UsageError, match="list of paths"):
        shardfmt.merge([shardfmt.open(a)], out, append=True)
