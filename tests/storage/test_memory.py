import gc
from pathlib import Path

import numpy as np
import pytest

from shardfmt.storage.memory import map_file


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's list of mappings")
def test_a_mapping_lives_as_long_as_its_last_view(tmp_path):
    (path := tmp_path / "mapped").write_bytes(b"abcdef")
    with path.open("rb") as file:
        view = np.frombuffer(map_file(file.fileno(), 6)[2:4], np.uint8)
    gc.collect()
    assert view.tobytes() == b"cd"
    assert str(path) in Path("/proc/self/maps").read_text()
    del view
    assert str(path) not in Path("/proc/self/maps").read_text()
