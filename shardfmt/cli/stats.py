"""What `shardfmt info --stats` finds in each field, a batch at a time."""

import math
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

import shardfmt
from shardfmt.errors import quote
from shardfmt.read.columns import PRESENT

_BATCH_SIZE = 2**22
_HEAP_RECORDS = 128
_CLASSES_SHOWN = 20


def measure(dataset: shardfmt.Dataset) -> dict[str, Any]:
    """Of one field: `missing`, and where they apply `min`, `max`, `not_finite`, `lengths`, `class_counts`."""
    ((name, field),) = dataset.schema.items()
    is_fixed = field.placement == "record"
    step = max(1, _BATCH_SIZE // (8 * math.prod(n or 1 for n in field.shape))) if is_fixed else _HEAP_RECORDS
    missing = odd = 0
    lengths = Counter[int]()
    labels = Counter[int]()
    ends: Any = np.empty(0, field.numpy_dtype) if field.is_array else None
    for start in range(0, len(dataset), step):
        batch = dataset.take(np.arange(start, min(start + step, len(dataset))))
        values = batch[name]
        if field.nullable:
            present = batch[name + PRESENT]
            missing += int((~present).sum())
            values = values[present] if is_fixed else [v for v, there in zip(values, present, strict=True) if there]
        if not is_fixed and field.dtype != "json":
            lengths.update(map(len, values))
        if field.is_array and len(values):
            elements = values.ravel() if is_fixed else np.concatenate([value.ravel() for value in values])
            if field.meaning == "label":
                labels.update(elements.tolist())
            odd += elements.size - (finite := elements[np.isfinite(elements)]).size
            ends = _ends(np.concatenate([ends, _ends(finite)]))
    facts: dict[str, Any] = {"missing": missing}
    if field.is_array and len(ends):
        facts["min"], facts["max"] = (_for_json(end) for end in ends)
    if odd:
        facts["not_finite"] = odd
    if lengths:
        mean = sum(length * count for length, count in lengths.items()) / lengths.total()
        facts["lengths"] = {"min": min(lengths), "mean": round(mean, 1), "max": max(lengths)}
    if field.meaning == "label":
        names = dict(enumerate(dataset.classes(name))) or {number: str(number) for number in sorted(labels)}
        facts["class_counts"] = {label: labels[number] for number, label in names.items()}
    return facts


def _ends(elements: NDArray[Any]) -> NDArray[Any]:
    return elements[[elements.argmin(), elements.argmax()]] if elements.size else elements


def _for_json(value: Any) -> Any:
    return str(value) if value.dtype.kind == "M" else float(str(value)) if "float" in value.dtype.name else value.item()


def lines(facts: dict[str, Any]) -> list[str]:
    """What `measure` found, for a person."""
    parts = [f"{facts['min']} to {facts['max']}"] if "min" in facts and "class_counts" not in facts else []
    if lengths := facts.get("lengths"):
        parts.append(f"length {lengths['min']:,} to {lengths['max']:,}, mean {lengths['mean']:,}")
    parts.append(f"{facts['missing']:,} missing" if facts["missing"] else "none missing")
    if "not_finite" in facts:
        parts.append(f"{facts['not_finite']:,} not finite")
    counts = Counter(facts.get("class_counts", {})).most_common()
    rows = [f"{count:>{len(f'{counts[0][1]:,}')},}  {quote(label)}" for label, count in counts]
    if len(rows) > _CLASSES_SHOWN:
        half = _CLASSES_SHOWN // 2
        rows[half:-half] = [f"... and {len(rows) - _CLASSES_SHOWN:,} more, which --json lists"]
    return ["; ".join(parts), *rows]
