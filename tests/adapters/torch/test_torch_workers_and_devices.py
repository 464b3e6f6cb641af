import numpy as np
import pytest
import torch

import shardfmt
from adapters.torch import ShardLoader
from adapters.torch.device import copy_into
from tests.support import python

RAGGED_IN_WORKERS = """
import resource, sys, torch
from torch.utils.data import DataLoader
from adapters.torch import ShardDataset
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
for transform in (None, lambda record: record):
    loader = DataLoader(ShardDataset(sys.argv[1], transform=transform), 512, num_workers=2, timeout=60)
    rows = [row for batch in list(loader) for row in zip(batch["tokens"], batch["boxes"], batch["text"])]
    assert type(next(iter(loader))["tokens"]) is list
    for i, (tokens, boxes, text) in enumerate(rows):
        assert (tokens.tolist(), boxes.tolist(), text) == ([i] * (i % 7), [[i] * 4] * (i % 3), str(i))
        assert boxes.shape == (i % 3, 4)
    print(len(rows))
"""

WITHOUT_PRIVATE_NAMES = """
import sys, torch.utils.data as data
del data._utils.fetch._MapDatasetFetcher
collate = data._utils.collate
collate.renamed = collate.__dict__.pop("default_collate_fn_map")
data.default_collate = lambda samples: collate.collate(samples, collate_fn_map=collate.renamed)
from adapters.torch import ShardDataset
print(data.default_collate(ShardDataset(sys.argv[1]).__getitems__([3, 5]))["id"].tolist())
"""


def test_ragged_fields_leave_workers_in_one_buffer_and_so_need_few_descriptors(out):
    columns = {
        "tokens": [np.full(i % 7, i, np.int32) for i in range(2048)],
        "boxes": [np.full((i % 3, 4), i, np.float32) for i in range(2048)],
        "text": list(map(str, range(2048))),
    }
    shardfmt.pack(columns, out, types={"tokens": "int32[*]", "boxes": "float32[*,4]", "text": "str"})
    assert python(RAGGED_IN_WORKERS, out) == "2048\n2048\n"


def test_the_adapter_works_if_pytorch_renames_its_private_names(ids):
    assert python(WITHOUT_PRIVATE_NAMES, ids) == "[3, 5]\n"


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bool, torch.bfloat16, torch.int64])
def test_the_copy_for_pinning_keeps_values_and_layout(dtype):
    for tensor in (torch.arange(120).reshape(2, 4, 5, 3).to(dtype).movedim(-1, 1), torch.tensor(1, dtype=dtype)):
        copy = copy_into(torch.empty_like(tensor), tensor)
        assert (torch.equal(copy, tensor), copy.stride()) == (True, tensor.stride())


def test_float64_on_mps_is_refused_at_the_start(out):
    data = shardfmt.pack({"x": np.zeros(4), "y": np.zeros(4, np.float32)}, out)
    with pytest.raises(shardfmt.UsageError, match=r'cast=\{"x": "float32"\}'):
        ShardLoader(data, batch_size=2, device="mps")
    assert len(ShardLoader(data, batch_size=2, device="mps", cast={"x": "float32"})) == 2
    with pytest.raises(shardfmt.UsageError, match='float64, which is the type of "z"'):
        next(iter(ShardLoader(data, batch_size=2, device="mps", transform=lambda *_: {"z": 1.5})))
