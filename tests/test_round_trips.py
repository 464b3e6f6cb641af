"""What is written is what every reader gives, bit for bit."""

import json
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import adapters.tf
import shardfmt
from adapters.torch import ShardDataset
from spec import reference_reader
from tests.strategies import data_sets
from tests.support import bits, files, write

FEWER = settings(max_examples=settings().max_examples // 2)


@contextmanager
def written(case):
    schema, records, options = case
    with tempfile.TemporaryDirectory() as folder:
        yield write(Path(folder), schema, records, **options)


def expected(case):
    return [{name: exact(field, record[name]) for name, field in case[0].items()} for record in case[1]]


def exact(field, value):
    if value is None or not field.is_array:
        return value if value is None else bits(value)
    array = np.asarray(value)
    return list(array.shape), (array if array.dtype.isnative else array.byteswap()).tobytes()


def unbatched(schema, batches, convert):
    """The records of batches, or of samples made into batches of one."""
    return [
        {
            name: None if field.nullable and not batch[name + "__present"][row] else convert(field, batch[name][row])
            for name, field in schema.items()
        }
        for batch in batches
        for row in range(len(batch[next(iter(schema))]))
    ]


def in_lists(samples):
    return [{name: [value] for name, value in sample.items()} for sample in samples]


@given(data_sets(), st.sampled_from(["mmap", "pread"]), st.booleans())
def test_the_core_gives_what_was_written(case, io, verify):
    with written(case) as folder:
        ds = shardfmt.open(folder, io=io, verify=verify)
        assert [{name: exact(ds.schema[name], value) for name, value in row.items()} for row in ds] == expected(case)
        assert unbatched(case[0], [ds.take(range(len(ds)))], exact) == expected(case)
        assert unbatched(case[0], shardfmt.Loader(ds, batch_size=3, decode=False), exact) == expected(case)


@given(data_sets())
def test_the_reference_reader_gives_what_was_written(case):
    with written(case) as folder:
        rows = reference_reader.read_records(folder)
        assert [{k: v if isinstance(v, tuple | None) else bits(v) for k, v in row.items()} for row in rows] == expected(
            case
        )


@given(data_sets(), st.integers(1, 4), st.booleans())
def test_batches_make_the_same_files_as_single_records(case, size, stacked):
    schema, records, options = case
    with written(case) as single, tempfile.TemporaryDirectory() as batched:
        with shardfmt.Writer(batched, schema, **options) as writer:
            for start in range(0, len(records), size):
                batch = {name: [record[name] for record in records[start : start + size]] for name in schema}
                for name, field in schema.items():
                    if stacked and field.placement == "record" and all(v is not None for v in batch[name]):
                        batch[name] = np.stack(batch[name])
                writer.write_batch(batch)
        assert files(batched) == files(single)


def from_torch(field, value):
    if not field.is_array:
        return bits(value)
    assert str(value.dtype) == "torch." + ("int64" if "date" in field.dtype else field.dtype)
    return list(value.shape), (value.view(torch.int16) if field.dtype == "bfloat16" else value).numpy().tobytes()


@given(data_sets())
def test_pytorch_gives_what_was_written(case):
    with written(case) as folder:
        dataset = ShardDataset(folder, decode=False)
        looked_at = DataLoader(dataset, 3, collate_fn=lambda samples: torch.utils.data.default_collate(list(samples)))
        for batches in (DataLoader(dataset, 3), looked_at, in_lists(dataset)):
            assert unbatched(case[0], batches, from_torch) == expected(case)


def from_tf(field, value):
    if field.is_array:
        assert value.dtype.name == ("int64" if "date" in field.dtype else field.dtype)
        return list(value.shape), value.numpy().tobytes()
    convert = {"str": bytes.decode, "bytes": bytes, "json": json.loads}[field.dtype]
    return bits([convert(item) for item in value.numpy()] if field.shape else convert(value.numpy()))


@FEWER
@given(data_sets())
def test_tensorflow_records_are_what_was_written(case):
    with written(case) as folder:
        assert unbatched(case[0], in_lists(adapters.tf.dataset(folder, decode=False)), from_tf) == expected(case)


@FEWER
@given(data_sets(), st.booleans())
def test_tensorflow_batches_are_the_loaders(case, drop_last):
    options = {"batch_size": 3, "shuffle": True, "drop_last": drop_last, "decode": False}
    with written(case) as folder:
        dataset = adapters.tf.dataset(folder, **options)
        for ours, theirs in zip(shardfmt.Loader(folder, **options), dataset, strict=True):
            for name, field in case[0].items():
                assert dataset.element_spec[name].is_compatible_with(theirs[name])
                if not hasattr(theirs[name], "flat_values"):
                    assert [from_tf(field, v) for v in theirs[name]] == [exact(field, v) for v in ours[name]]
                elif field.is_array:
                    assert theirs[name].flat_values.numpy().tobytes() == b"".join(v.tobytes() for v in ours[name])
                    zeros = theirs[name].with_flat_values(np.zeros(theirs[name].flat_values.shape))
                    assert zeros.to_list() == [np.zeros(v.shape).tolist() for v in ours[name]]
                else:
                    assert [from_tf(field, v) for v in theirs[name]] == bits(ours[name])
