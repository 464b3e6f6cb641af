import os
import sys

import pytest

import shardfmt


@pytest.mark.skipif(sys.version_info < (3, 11), reason="its pathlib keeps its own reference to os.mkdir")
@pytest.mark.parametrize("moment", ["before it is made", "after it is made", "while it is being locked"])
def test_a_writer_whose_draft_another_clears_away_makes_a_new_one(out, monkeypatch, moment):
    mkdir, cleared = os.mkdir, []

    def mkdir_beside_another_writer(path, *args, **options):
        if cleared or not os.path.basename(path).startswith(".stage-"):
            return mkdir(path, *args, **options)
        existed = os.path.exists(path)
        if moment == "before it is made":
            cleared.append(os.rmdir(out))
        try:
            return mkdir(path, *args, **options)
        finally:
            if not cleared and (existed or moment == "after it is made"):
                cleared.append(os.rmdir(path))

    monkeypatch.setattr(os, "mkdir", mkdir_beside_another_writer)
    with shardfmt.Writer(out) as writer:
        writer.write({"id": 7})
    assert cleared
    assert shardfmt.open(out).column("id").tolist() == [7]


def test_writing_beneath_a_link_that_leads_nowhere_is_an_error(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "missing")
    with pytest.raises(shardfmt.NotFoundError, match="link"), shardfmt.Writer(tmp_path / "link" / "data") as writer:
        writer.write({"id": 7})
