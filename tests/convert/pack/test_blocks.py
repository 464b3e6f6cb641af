import numpy as np
import pytest

import shardfmt
from tests.convert.inputs import packed, save


@pytest.mark.usefixtures("small_chunks")
def test_raw_tokens_are_cut_into_blocks(caplog):
    tokens = np.arange(1003, dtype="<u2")
    found = packed(save("t.bin", tokens.tobytes()), blocks=10, dtype="uint16", eos=7)
    assert found == {"tokens": ("uint16[10]", tokens[:1000].reshape(-1, 10).tolist())}
    assert "last 4 tokens" in caplog.text
    with pytest.raises(shardfmt.UsageError, match="dtype="):
        packed("t.bin", blocks=10)


def test_documents_are_joined_with_eos():
    save("t.jsonl", '{"t": [1, 2, 3], "url": "a"}\n{"t": [4], "url": "b"}\n{"t": [5, 300], "url": "c"}\n')
    assert packed("t.jsonl", blocks=4, eos=0, dtype="uint16") == {"t": ("uint16[4]", [[1, 2, 3, 0], [4, 0, 5, 300]])}
    with pytest.raises(shardfmt.InputError, match=r"line 3.*wider dtype="):
        packed("t.jsonl", blocks=4, dtype="uint8")
