import pytest

import shardfmt


def test_a_finished_part_without_a_receipt_is_kept_and_can_still_be_committed(tmp_path):
    receipts = [shardfmt.pack({"n": [part]}, tmp_path, job="j", part=part) for part in range(4)]
    with pytest.warns(UserWarning, match="finished, but were not committed: 3"):
        assert len(shardfmt.commit(tmp_path, receipts[:3])) == 3
    assert shardfmt.commit(tmp_path, receipts, mode="overwrite").column("n").tolist() == [0, 1, 2, 3]
    assert not (tmp_path / ".parts-j").exists()
