"""What the readers of COCO, YOLO and Pascal VOC share: a record for each image, with its objects."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any, NamedTuple

from shardfmt.convert.sources.python.python_column import value_columns
from shardfmt.convert.sources.source import CHUNK_RECORDS, Chunk, Source
from shardfmt.errors import quote
from shardfmt.media.geometry import Size
from shardfmt.storage.location import Location
from shardfmt.write.writer import parse_types


@dataclass(frozen=True)
class BySize:
    """A value that can be made only when the size of its image is known. It may raise `CorruptError`."""

    make: Callable[[Size], Any]


class AnnotatedImage(NamedTuple):
    name: str  # Its path from `folder`.
    folder: Location
    described_in: Location
    targets: Callable[[], dict[str, Any]]  # The other fields, which are made only as the record is written.


def annotated_source(
    images: Sequence[AnnotatedImage], types: Mapping[str, str], classes: Sequence[str], **others: Any
) -> Source:
    """`types` are those of the targets. `others` are further members of the source."""
    types = {"image": "image", **types, "path": "str"}

    def chunks() -> Iterator[Chunk]:
        for folder, run in groupby(images, lambda image: image.folder):
            while group := list(islice(run, CHUNK_RECORDS)):
                records = [image.targets() | {"image": image.name, "path": image.name} for image in group]
                columns = {name: [record.get(name) for record in records] for name in types}
                places = [f"{image.described_in}: image {quote(image.name)}" for image in group]
                yield Chunk(value_columns(columns), len(group), places.__getitem__, folder)

    return Source(
        chunks, parse_types(types), {"label": classes} if "label" in types else {}, count=len(images), **others
    )
