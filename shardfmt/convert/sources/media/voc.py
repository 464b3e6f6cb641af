"""Pascal VOC's layout: an XML file with the objects of each image, and lists of the images of each split."""

import posixpath
import re
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from shardfmt.convert.input_files import head_of, relative_name, walk
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.media.annotations import AnnotatedImage, annotated_source
from shardfmt.convert.sources.media.image_folder import kind_by_name
from shardfmt.convert.sources.source import Source
from shardfmt.convert.sources.splits import by_name, split_in
from shardfmt.convert.sources.text.text_files import whole_text
from shardfmt.errors import InputError, listing, quote
from shardfmt.storage.location import Location
from shardfmt.write.renumber import natural

_TYPES = {"boxes": "boxes", "label": "label[*]", "difficult": "bool[*]"}
_SPLIT_LIST = re.compile(r"(?:^|/)ImageSets/(?:Main/)?(train|val|test|trainval)\.txt$")
_NOT_PHOTOS = re.compile(r"(^|/)Segmentation\w*/")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class _Annotation(NamedTuple):
    name: str  # Of the XML file.
    image: str
    size: tuple[float, float] | None
    names: list[str]
    boxes: list[list[float]]
    difficult: list[bool]


def read(top: Location, options: PackSettings) -> dict[str, Source]:
    """A source for each split, or none unless at least half of the images have such a file."""
    names = [relative_name(path, top) for path in walk(top)]
    documents = [name for name in names if name.lower().endswith(".xml")]
    images = [name for name in names if kind_by_name(name) == "image" and not _NOT_PHOTOS.search(name)]
    if not images or 2 * len(documents) < len(images) or not any(_is_annotation(top / name) for name in documents[:5]):
        return {}

    by_stem: dict[str, list[str]] = {}
    for image in images:
        by_stem.setdefault(_stem(image), []).append(image)
    annotations = []
    for name in documents:
        try:
            annotation = _annotation(top, name, by_stem, options)
        except ValueError as problem:
            options.refuse(f"{top / name}: {problem}.")
        else:
            annotations += [annotation] if annotation else []
    left = sorted(set(images) - {each.image for each in annotations}, key=natural)
    if left:
        options.note(f"{top}: skipped {len(left):,} images that no XML file describes: {listing(left, 3)}")

    classes = sorted({name for each in annotations for name in each.names}, key=natural)
    numbers = {name: number for number, name in enumerate(classes)}
    # VOC counts pixels from 1, and names the last one of a box. A 0 shows that these files give its edges instead.
    first_pixel = int(all(min(box[:2]) >= 1 for each in annotations for box in each.boxes))

    def targets(annotation: _Annotation) -> dict[str, Any]:
        return {
            "boxes": (np.reshape(annotation.boxes, (-1, 4)) - [first_pixel, first_pixel, 0, 0]).astype(np.float32),
            "label": np.array([numbers[name] for name in annotation.names], np.int64),
            "difficult": np.array(annotation.difficult, bool),
        }

    def source(own: Sequence[_Annotation]) -> Source:
        annotated = [AnnotatedImage(each.image, top, top / each.name, partial(targets, each)) for each in own]
        sizes = {each.image: each.size for each in own}
        files = [top / name for each in own for name in (each.name, each.image)]
        return annotated_source(annotated, _TYPES, classes, sizes=sizes, files=files.copy)

    return {split: source(own) for split, own in _splits(top, names, annotations, options).items()}


def _is_annotation(path: Location) -> bool:
    return b"<annotation" in head_of(path).replace(b"\0", b"")


def _stem(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0]


def _annotation(top: Location, name: str, by_stem: dict[str, list[str]], options: PackSettings) -> _Annotation | None:
    """`None` for other XML. Raises `ValueError` with what is wrong."""
    text = whole_text(top / name, options)
    if "<!ENTITY" in text:
        raise ValueError("it declares entities, which are not read")
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise ValueError(f"it is not XML: {error}") from None
    if root.tag != "annotation":
        return None

    # Files are often renamed in pairs, which leaves the name inside out of date.
    stated = _stem(root.findtext("filename", "").strip().replace("\\", "/"))
    candidates = by_stem.get(_stem(name)) or by_stem.get(stated, [])
    shared = [len(set(image.split("/")[:-1]) & set(name.split("/")[:-1])) for image in candidates]
    nearest = [image for image, count in zip(candidates, shared, strict=True) if count == max(shared)]
    if len(nearest) != 1:
        raise ValueError(f"its image could be {listing(nearest)}" if nearest else "there is no image of this name")

    annotation = _Annotation(name, nearest[0], _size(root), [], [], [])
    for place, element in enumerate(root.findall("object"), 1):
        label = element.findtext("name", "").strip()
        try:
            box = [float(element.findtext(f"bndbox/{corner}", "")) for corner in _CORNERS]
        except ValueError:
            raise ValueError(f"object {place:,} has no bndbox with the numbers {', '.join(_CORNERS)}") from None
        if not label:
            raise ValueError(f"object {place:,} has no name")
        if not (-(2**31) < box[0] <= box[2] < 2**31 and -(2**31) < box[1] <= box[3] < 2**31):
            raise ValueError(f"the box of object {place:,} ends before it starts: {box}")
        annotation.names.append(label)
        annotation.boxes.append(box)
        annotation.difficult.append(element.findtext("difficult", "").strip().lower() in ("1", "true"))
    return annotation


def _size(root: ElementTree.Element) -> tuple[float, float] | None:
    try:
        height, width = (float(root.findtext(f"size/{side}", "")) for side in ("height", "width"))
    except ValueError:
        return None
    return (round(height), round(width)) if 0 < height < 2**31 and 0 < width < 2**31 else None


def _splits(
    top: Location, names: list[str], annotations: list[_Annotation], options: PackSettings
) -> dict[str, list[_Annotation]]:
    """By the lists under `ImageSets`, or else by the names of folders."""
    lists: dict[str, list[str]] = {}
    for name in names:
        if match := _SPLIT_LIST.search(name):
            lists.setdefault(match[1], []).append(name)
    if lists.keys() >= {"train", "val"}:
        lists.pop("trainval", None)
    elif "trainval" in lists:
        lists = {split: own for split, own in lists.items() if split in ("trainval", "test")}
    if not lists:
        by_folder: dict[str, list[_Annotation]] = {}
        for each in annotations:
            by_folder.setdefault("/".join(filter(split_in, each.image.split("/")[:-1])), []).append(each)
        groups = by_name(by_folder, top, options)
        return {split: [each for group in own for each in group] for split, own in groups.items()} or {"": annotations}

    by_id = {(_collection(each.name, "Annotations"), _stem(each.name)): each for each in annotations}
    splits: dict[str, list[_Annotation]] = {}
    for split in sorted(lists, key=lambda split: not split.startswith("train")):
        for name in lists[split]:
            ids = [line.strip() for line in whole_text(top / name, options).splitlines() if line.strip()]
            keys = [(_collection(name, "ImageSets"), each) for each in dict.fromkeys(ids)]
            found = [by_id.get(key) or by_id.get((key[0], _stem(key[1]))) for key in keys]
            if split == "test" and not any(found):  # The official test images come with no annotations.
                options.note(f"{top / name}: skipped, because no XML file describes its images")
                continue
            for (_, absent), _ in filter(lambda pair: pair[1] is None, zip(keys, found, strict=True)):
                options.refuse(f"{top / name}: it lists {quote(absent)}, which no valid XML file describes.")
            splits.setdefault(split, []).extend(filter(None, found))
    if not splits:
        raise InputError(f"{top}: the lists under ImageSets name no image that an XML file describes.")
    used = {each.name for own in splits.values() for each in own}
    if left := [each.name for each in annotations if each.name not in used]:
        options.note(f"{top}: skipped {len(left):,} that are in no split: {listing(left, 3)}")
    return splits


def _collection(name: str, folder: str) -> str:
    """What lies above `folder` in a path, such as VOC2007 among several years."""
    before, found, _ = f"/{name}".lower().rpartition(f"/{folder.lower()}/")
    return before if found else ""
