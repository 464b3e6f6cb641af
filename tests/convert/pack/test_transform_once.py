"""A transform gets each record once, and a resumed run never joins the output of two different runs."""

import functools
import json
import os
import sys
import traceback

import numpy as np
import pytest

import shardfmt
from shardfmt.convert.function_state import state_hash
from tests.convert.inputs import contents, image_file, packed, save, warned
from tests.support import files, python


def lines(values):
    return save("t.jsonl", "".join(json.dumps({"n": n}) + "\n" for n in values))


class FirstSeen:
    """Keeps the first record of each value, and makes columns of it with `make`."""

    def __init__(self, make):
        self.seen = set()
        self.make = make

    def __call__(self, batch):
        new = [n for n in dict.fromkeys(batch["n"].tolist()) if n not in self.seen]
        self.seen.update(new)
        return self.make(new)


@pytest.mark.parametrize(
    ("late", "kind"), [(0.5, "float64"), (None, "int64?"), ("x", "json"), ([1], "json"), (2**63, "uint64")]
)
@pytest.mark.parametrize("source", ["file", "generator"])
def test_a_type_widens_from_what_the_transform_returned(late, kind, source):
    def expected(numbers):
        return [late if n == 3210 else n for n in numbers]

    records = lines(range(4500)) if source == "file" else ({"n": n} for n in range(4500))
    transform = FirstSeen(lambda new: {"m": expected(new)})
    assert packed(records, transform=transform, shard_size=9000) == {"m": (kind, expected(range(4500)))}
    assert not [name for name in os.listdir("out") if name.startswith(".stage")]


@pytest.mark.parametrize(
    "given",
    [
        "ftp://ann:hunter2@127.0.0.1:21/f",
        "ftp://ann:hunter2@127.0.0.1/code.py:f",
        "https://127.0.0.1/code.py:f?token=hunter2",
        ["ftp://ann:hunter2@127.0.0.1/f"],
    ],
)
def test_a_url_as_the_transform_is_refused_without_its_secret(given):
    with pytest.raises(shardfmt.UsageError, match="takes a function") as caught:
        shardfmt.pack({"n": [1]}, "out", transform=given)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(("late", "kind"), [(0.5, "float64"), (None, "int64?"), ("x", "json")])
@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("source", ["file", "data set"])
def test_a_type_widens_also_under_the_name_of_an_input_field(late, kind, on_error, source):
    def expected(numbers):
        return [late if n >= 2000 else n for n in numbers]

    records = lines(range(4500)) if source == "file" else shardfmt.pack({"n": np.arange(4500)}, "in")
    transform = FirstSeen(lambda new: {"n": expected(new)})
    assert packed(records, transform=transform, on_error=on_error) == {"n": (kind, expected(range(4500)))}


def test_a_label_and_a_fixed_shape_widen_and_other_input_types_stay():
    def transform(batch):
        if batch["n"][0] < 2000:
            return batch
        return batch | {"y": [None] * len(batch["n"]), "pair": batch["pair"][:, :1]}

    numbers = np.arange(3000, dtype="int16")
    columns = {"n": numbers, "y": ["a", "b"] * 1500, "pair": np.ones((3000, 2), "uint8"), "text": ["t"] * 3000}
    source = shardfmt.pack(columns, "in", types={"y": "label", "text": "str?"})
    made = shardfmt.pack(source, "out", transform=transform)
    assert list(map(str, made.schema.values())) == ["int16", "label?", "uint8[*]", "str?"]
    assert made.classes("y") == ["a", "b"]
    assert made.column("y").tolist() == [0, 1] * 1000 + [None] * 1000


def test_a_declared_or_stored_type_does_not_widen():
    def transform(batch):
        return {"n": [n if n < 2000 else None for n in batch["n"].tolist()]}

    shardfmt.pack({"n": [0]}, "stored")
    for out, options in (("out", {"types": {"n": "int64"}}), ("stored", {"append": True})):
        with pytest.raises(shardfmt.SchemaError, match="missing"):
            shardfmt.pack(lines(range(3000)), out, transform=transform, **options)


def test_lists_grow_fields_appear_and_blocks_go_on_where_they_were():
    def growing(new):
        return {"t": [[n] * (2 + (n > 2500)) for n in new]} | ({"late": new} if new[0] > 3000 else {})

    found = packed(lines(range(4500)), transform=FirstSeen(growing))
    assert found["t"] == ("int64[*]", [[n] * (2 + (n > 2500)) for n in range(4500)])
    first_late = found["late"][1].count(None)
    assert found["late"] == ("int64?", [None] * first_late + list(range(first_late, 4500)))
    tokens = np.concatenate(found["t"][1])
    blocks = packed("t.jsonl", transform=FirstSeen(lambda new: {"t": growing(new)["t"]}), blocks=7)
    assert blocks["t"][1] == tokens[: len(tokens) // 7 * 7].reshape(-1, 7).tolist()


@pytest.mark.parametrize("workers", [None, 1])
def test_labels_as_text_are_numbered_from_one_run(workers):
    transform = FirstSeen(lambda new: {"y": [f"c{9 - n // 500}" for n in new]})
    made = shardfmt.pack(lines(range(4500)), "out", transform=transform, types={"y": "label"}, workers=workers)
    assert made.column("y").tolist() == [8 - n // 500 for n in range(4500)]
    assert made.classes("y") == [f"c{n}" for n in range(1, 10)]


def test_a_failure_after_types_widen_names_its_record_and_leaves_nothing():
    def late_errors(new):
        return {"m": [n / 2 if n > 1500 else n for n in new], "small": [n // 3000 * 300 for n in new]}

    with pytest.raises(shardfmt.SchemaError, match="line 3,001, after the transform"):
        packed(lines(range(4500)), transform=FirstSeen(late_errors), types={"small": "uint8"})
    assert not os.path.exists("out")


def test_skipping_a_record_is_refused_if_a_second_call_would_lose_others(caplog):
    def fragile(new):
        return {"n": [n + 0 // (n - 1234) for n in new]}

    with pytest.raises(shardfmt.InputError, match="ZeroDivisionError"):
        packed(lines(range(2000)), transform=FirstSeen(fragile), on_error="skip")

    class ChecksAfterwards(FirstSeen):
        def __call__(self, batch):
            result = super().__call__(batch)
            fragile(batch["n"].tolist())
            return result

    with pytest.raises(shardfmt.SchemaError, match=r"line 1,235: .* remembers what it has seen"):
        packed("t.jsonl", transform=ChecksAfterwards(lambda new: {"n": new}), on_error="skip")
    assert not os.path.exists("out")
    found = packed("t.jsonl", transform=lambda b: fragile([n for n in b["n"].tolist() if n % 2 == 0]), on_error="skip")
    assert found["n"][1] == [n for n in range(0, 2000, 2) if n != 1234]
    assert "given to the transform again" in warned(caplog)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"transform": lambda batch: {"n": []}}, "the transform gave no record"),
        ({"transform": lambda batch: {"n": []}, "types": {"m": "int8?"}}, "the transform gave no record"),
        ({"types": {"n": "int8"}, "on_error": "skip"}, "every record was skipped"),
        ({"transform": lambda batch: {"t": [[1], [2, 3]]}, "blocks": 9}, "too few tokens"),
    ],
)
@pytest.mark.parametrize("in_memory", [False, True])
def test_no_records_from_an_input_that_had_some_replace_nothing(options, says, in_memory):
    shardfmt.pack({"n": [1]}, "out")
    before = files("out")
    with pytest.raises(shardfmt.InputError, match=says):
        packed({"n": [300, 301]} if in_memory else lines([300, 301]), **options)
    assert files("out") == before


def test_parts_may_be_left_empty_but_not_all_of_them():
    def parts(folder, least):
        options = {"transform": lambda batch: {"n": batch["n"][batch["n"] >= least]}}
        return [shardfmt.pack({"n": np.arange(10)}, folder, part=(k, 2), **options) for k in range(2)]

    assert shardfmt.commit("some", parts("some", 8)).column("n").tolist() == [8, 9]
    with pytest.raises(shardfmt.InputError, match="no part kept any"):
        shardfmt.commit("none", parts("none", 10))


def test_missing_values_do_not_become_real_ones_by_accident():
    source = {"n": [1, None], "x": [0.5, None]}
    with pytest.raises(shardfmt.SchemaError, match='Return "n__present" beside it'):
        packed(source, transform=lambda batch: {"n": batch["n"] + 1})
    assert packed(source, transform=lambda batch: {**batch, "n": batch["n"] + 1})["n"][1] == [2, None]
    assert packed(source, transform=lambda b: {"n": np.where(b["n__present"], b["n"], -1)})["n"][1] == [1, -1]
    assert packed(source, transform=lambda batch: {"x": np.nan_to_num(batch["x"])})["x"][1] == [0.5, 0]


def stop_late(batch):
    if batch["n"][0] > 3000 and not os.path.exists("go on"):
        raise KeyboardInterrupt


def scaled(batch, factor):
    stop_late(batch)
    return {"m": batch["n"] * factor}


class Scaler:
    def __init__(self, factor):
        self.settings = {"factor": np.array(factor)}

    def __call__(self, batch):
        return scaled(batch, self.settings["factor"])


FACTOR = 0


def factor_now():
    return FACTOR


def by_global(factor):
    globals()["FACTOR"] = factor
    return lambda batch: scaled(batch, factor_now())


def by_order(factor):
    columns = dict.fromkeys("abcd" if factor == 2 else "abdc")
    return lambda batch: scaled(batch, list(columns).index("c"))


def by_environment(factor):
    os.environ["SCALE_FACTOR"] = str(factor)
    os.environ["UNRELATED"] = os.urandom(8).hex()
    return lambda batch: scaled(batch, int(os.environ["SCALE_FACTOR"]))


def by_import(factor):
    save("scale_settings/values.py", f"SCALE = {factor}" + "\n" * factor)
    for name in ("scale_settings", "scale_settings.values"):
        sys.modules.pop(name, None)

    def transform(batch):
        from scale_settings.values import SCALE

        return scaled(batch, SCALE)

    return transform


@pytest.mark.parametrize(
    "make",
    [
        lambda factor: lambda batch: scaled(batch, factor),
        lambda factor: functools.partial(scaled, factor=np.array([factor])),
        Scaler,
        lambda factor: Scaler(factor).__call__,
        by_global,
        by_order,
        by_environment,
        by_import,
    ],
    ids=["closure", "partial", "attribute", "method", "global", "order", "environment", "import"],
)
def test_a_resume_is_refused_after_a_change_to_a_value_that_the_transform_uses(make, caplog, monkeypatch):
    monkeypatch.syspath_prepend(os.getcwd())
    for name in ("SCALE_FACTOR", "UNRELATED"):
        monkeypatch.setenv(name, "")
    caplog.set_level("INFO")
    with pytest.raises(KeyboardInterrupt):
        shardfmt.pack(lines(range(5000)), "out", transform=make(2), shard_size=9000)
    save("go on", "")
    with pytest.raises(shardfmt.ConflictError, match="cannot resume"):
        shardfmt.pack("t.jsonl", "out", transform=make(3), shard_size=9000, resume=True)
    made = shardfmt.pack("t.jsonl", "out", transform=make(2), shard_size=9000, resume=True)
    assert made.column("m").tolist() == list(range(0, 10_000, 2))
    assert "resuming after" in caplog.text


STATE = """
import collections, dataclasses, functools, logging, re, sys, threading, numpy as np, torch, settings
from shardfmt.convert.function_state import state_hash

@dataclasses.dataclass
class Config:
    size: int = 3

WORDS, LOG, LOCK, PATTERN = {"a", "b", "c", "d"}, logging.getLogger("x"), threading.Lock(), re.compile("a+")
COUNTS, CONFIG = collections.Counter("abca"), Config()
torch.manual_seed(0)
MODEL = torch.nn.Sequential(torch.nn.Linear(2, 2))

@functools.lru_cache
def helper():
    return WORDS, CONFIG

@torch.no_grad()
def transform(batch):
    return [LOG, LOCK, PATTERN, COUNTS, MODEL, helper(), np.zeros(1), settings.TOP]

print(state_hash(transform))
for change in ["WORDS.add('e')", "COUNTS['a'] += 1", "CONFIG.size = 4", "MODEL[0].bias.data += 1", "settings.TOP = 2"]:
    exec(change)
    print(state_hash(transform))
"""


def test_the_state_of_a_transform_is_the_same_in_every_process_and_shows_every_change():
    save("settings.py", "TOP = 1")
    first, second = (python(STATE, env=os.environ | {"PYTHONHASHSEED": seed}).split() for seed in "12")
    assert first == second
    assert len(set(first)) == 6


@pytest.mark.parametrize(
    "body",
    [
        "return os.getenv('SCALE_FACTOR')",
        "return variables.get(NAME)",
        "return os.path.expandvars('${SCALE_FACTOR}/x')",
        "return [os.getenv(name) for name in {'SCALE_FACTOR', 'OTHER'}]",
        "import own_space.reading; return own_space.reading.factor()",
        "import own_space.reading as reading; return reading.factor()",
        "from own_space import reading; return reading.factor()",
    ],
)
def test_the_state_shows_the_environment_variables_that_are_read_and_no_others(body, monkeypatch):
    save("own_space/reading.py", "import os\ndef factor(): return os.environ.get('SCALE_FACTOR')")
    monkeypatch.syspath_prepend(os.getcwd())
    namespace = {"os": os, "variables": os.environ, "NAME": "SCALE_FACTOR"}
    exec(f"def transform(batch): {body}", namespace)
    before = state_hash(namespace["transform"])
    monkeypatch.setenv("UNRELATED", "1")
    namespace["transform"]({})
    assert state_hash(namespace["transform"]) == before
    monkeypatch.setenv("SCALE_FACTOR", "2")
    assert state_hash(namespace["transform"]) != before


def test_values_that_hold_themselves_or_are_nested_deeply_have_a_state():
    circle, deep = [], []
    circle.append(circle)
    for _ in range(sys.getrecursionlimit() * 2):
        deep = [deep]
    assert state_hash(circle) != state_hash(deep) != state_hash([deep])


def test_a_transform_with_a_memory_resumes_to_the_records_of_an_unbroken_run():
    def make(new):
        if new and new[0] > 3000 and not os.path.exists("go on"):
            raise KeyboardInterrupt
        return {"n": new}

    options = {"shard_size": 9000}
    with pytest.raises(KeyboardInterrupt):
        shardfmt.pack(lines([*range(5000), *range(5000)]), "out", transform=FirstSeen(make), **options)
    save("go on", "")
    made = shardfmt.pack("t.jsonl", "out", transform=FirstSeen(make), resume=True, **options)
    assert made.column("n").tolist() == list(range(5000))


@pytest.mark.parametrize("stop", [1500, 3500])
def test_a_run_resumes_before_and_after_its_types_widened(stop, monkeypatch):
    def transform(batch):
        return {"m": [n / 2 if n > 2500 else n for n in batch["n"].tolist()]}

    def interrupting(writer, batch):
        if writer.records > stop:
            raise KeyboardInterrupt
        write_batch(writer, batch)

    write_batch, options = shardfmt.Writer.write_batch, {"transform": transform, "shard_size": 3000}
    with monkeypatch.context() as patch:
        patch.setattr(shardfmt.Writer, "write_batch", interrupting)
        with pytest.raises(KeyboardInterrupt):
            shardfmt.pack(lines(range(5000)), "out", **options)
    shardfmt.pack("t.jsonl", "out", resume=True, **options)
    shardfmt.pack("t.jsonl", "whole", **options)
    assert files("out") == files("whole")


@pytest.mark.parametrize("cell", ["photos/{}.jpg", "photos\\{}"])
def test_a_resume_is_refused_after_a_change_to_a_file_that_the_table_lists(cell):
    def transform(batch):
        stop_late({"n": batch["n"] * 40})
        return batch

    for n in range(200):
        save(f"photos/{n}.jpg", image_file(n, size=(8, 8)))
    save("t.csv", "file,n\n" + "".join(f"{cell.format(n)},{n}\n" for n in range(200)))
    options = {"types": {"file": "image"}, "transform": transform, "shard_size": 9000}
    with pytest.raises(KeyboardInterrupt):
        shardfmt.pack("t.csv", "out", **options)
    save("go on", "")
    before = os.stat("photos/3.jpg")
    save("photos/3.jpg", image_file(999))
    with pytest.raises(shardfmt.ConflictError, match="cannot resume"):
        shardfmt.pack("t.csv", "out", resume=True, **options)
    save("photos/3.jpg", image_file(3, size=(8, 8)))
    os.utime("photos/3.jpg", ns=(before.st_atime_ns, before.st_mtime_ns))
    resumed = shardfmt.pack("t.csv", "out", resume=True, **options)
    assert contents(resumed)["file"][1] == [image_file(n, size=(8, 8)) for n in range(200)]


@pytest.mark.parametrize("most_hashed", [0, 2**20])
def test_parts_that_were_cut_from_two_versions_of_a_file_are_refused(most_hashed, monkeypatch):
    monkeypatch.setattr("shardfmt.convert.pack.versions._MOST_HASHED", most_hashed)
    np.save("x.npy", np.arange(10))
    os.utime("x.npy", (1, 1))
    stale = shardfmt.pack("x.npy", "out", part="0/2")
    np.save("x.npy", np.arange(10)[::-1])
    second = shardfmt.pack("x.npy", "out", part="1/2")
    with pytest.raises(shardfmt.UsageError, match="different input"):
        shardfmt.commit("out", [stale, second])
    made = shardfmt.commit("out", [shardfmt.pack("x.npy", "out", part="0/2"), second])
    assert made.column("x").tolist() == list(range(9, -1, -1))


def test_a_root_that_no_field_reads_from_is_refused():
    with pytest.raises(shardfmt.UsageError, match="no field is declared to name files"):
        packed(save("t.csv", "file,n\na.jpg,1\n"), root=".")
