"""COCO's JSON for detection: a record for each image, with its boxes."""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from shardfmt.arguments import option
from shardfmt.convert.input_files import head_of, suffix
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.python.python_column import value_columns
from shardfmt.convert.sources.source import CHUNK_RECORDS, Chunk, Source
from shardfmt.convert.sources.tables import jsonl
from shardfmt.convert.sources.text.text_files import open_text
from shardfmt.errors import InputError, quote
from shardfmt.storage.location import Location
from shardfmt.write.renumber import natural
from shardfmt.write.writer import parse_types

MAX_DOCUMENT = 2**30  # Characters. COCO's own largest file has 470 million.

_PIECE = 2**24
_TYPES = {"image": "image", "boxes": "boxes", "label": "label[*]", "iscrowd": "bool[*]", "path": "str"}
_LIST = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[\s*\{')
_CROWD = dict.fromkeys(["0", "0.0", "false", "none", ""], False) | dict.fromkeys(["1", "1.0", "true"], True)
_LARGEST = float(np.finfo(np.float32).max) / 2


def looks_like_coco(path: Location) -> bool:
    """From the start of the file: one object, with one of COCO's lists."""
    if suffix(path) != ".json":
        return False
    head = head_of(path, 2**20).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    is_lines = re.search(rb"\}[ \t\r]*\n\s*\{", head)
    return bool(
        head.startswith(b"{") and not is_lines and _LIST.search(head) and re.search(rb'file_name"|"bbox"|"sup', head)
    )


def read(paths: list[Location], options: PackSettings) -> Source:
    """Classes are in the order of their ids. A file that only looked like COCO is read as other JSON is."""
    files: list[tuple[Location, list[tuple[str, list[Any]]]]] = []
    classes: dict[Any, str] = {}
    sizes: dict[str, tuple[float, float]] = {}
    for path in paths:
        document = _document(path, options)
        if document is None:
            if options.format or files:
                raise InputError(f'{path}: this is not COCO, with "categories", and a "file_name" for all "images".')
            return jsonl.read(paths, options)
        try:
            own = _classes(document["categories"], path)
            if files and own != classes:
                raise InputError(f"{path}: its categories differ from {quote(paths[0])}'s. Append it alone.")
            classes = own
            files.append((path, images := _images(document, classes, path, options)))
            sizes |= _sizes(document["images"])
            doubt = _doubt(images, sizes)
            if doubt and options.wants("boxes") and not options.declared("boxes"):
                raise InputError(f"{path}: {doubt} If they are right, pass {option('types', {'boxes': 'boxes'})}.")
        except (KeyError, TypeError) as error:
            problem = f"an item lacks {error}" if isinstance(error, KeyError) else "an item or its id has a wrong type"
            raise InputError(f"{path}: this is not valid COCO: {problem}.") from None

    def chunks() -> Iterator[Chunk]:
        for path, images in files:
            for start in range(0, len(images), CHUNK_RECORDS):
                names, objects = zip(*images[start : start + CHUNK_RECORDS], strict=True)
                columns = {
                    "image": list(names),
                    "boxes": [np.array([each[0] for each in some], np.float32).reshape(-1, 4) for some in objects],
                    "label": [np.array([each[1] for each in some], np.int64) for some in objects],
                    "iscrowd": [np.array([each[2] for each in some], bool) for some in objects],
                    "path": list(names),
                }
                places = [f"{path}: image {quote(name)}" for name in names]
                yield Chunk(value_columns(columns), len(names), places.__getitem__, path.parent)

    count = sum(len(images) for _, images in files)
    return Source(chunks, parse_types(_TYPES), {"label": list(classes.values())}, count=count, sizes=sizes)


def _document(path: Location, options: PackSettings) -> dict[str, Any] | None:
    outlined = set[str]()

    def without_outlines(members: dict[str, Any]) -> dict[str, Any]:
        """They take most of the memory."""
        outlined.update(
            key for key in ("segmentation", "keypoints") if "image_id" in members and members.pop(key, None)
        )
        return members

    with open_text(path, options, is_lines=False) as stream:
        pieces = list(islice(iter(lambda: stream.read(_PIECE), ""), MAX_DOCUMENT // _PIECE + 1))
        if sum(map(len, pieces)) > MAX_DOCUMENT:
            raise InputError(f"{path}: it has over the limit of {MAX_DOCUMENT:,} characters. Divide it into files.")
        text = "".join(pieces)
        del pieces
    try:
        document = json.loads(text, object_hook=without_outlines)
    except (ValueError, RecursionError) as error:
        if isinstance(error, json.JSONDecodeError) and text[: error.pos].rstrip().endswith("}") and not options.format:
            return None  # It may be JSON Lines.
        raise InputError(f"{path}: it looks like COCO, but is not JSON: {error}.") from None
    images = document.get("images") if isinstance(document, dict) and "categories" in document else None
    if not isinstance(images, list) or not all(isinstance(image, dict) and "file_name" in image for image in images):
        return None
    for key in sorted(outlined):
        options.note(f"{path}: skipped {quote(key)}, because only the boxes are read", logging.INFO)
    return dict(document)


def _classes(categories: list[Any], path: Location) -> dict[Any, str]:
    """Each id's name. Categories that share a name get their id after it."""
    ordered = sorted(categories, key=lambda each: natural(key) if isinstance(key := each["id"], str) else key)
    if nameless := [category["id"] for category in ordered if type(category["name"]) not in (str, int)]:
        raise InputError(f"{path}: the name of category {nameless[0]!r} is not text. Give it a name.")
    names = {category["id"]: str(category["name"]) for category in ordered}
    if len(names) < len(categories):
        raise InputError(f"{path}: two categories have one id.")
    counts = Counter(names.values())
    return {key: name if counts[name] == 1 else f"{name} ({key})" for key, name in names.items()}


def _images(
    document: dict[str, Any], classes: dict[Any, str], path: Location, options: PackSettings
) -> list[tuple[str, list[Any]]]:
    """Each image's file name, and its objects as a box, a class number and whether it is a crowd."""
    images = {image["id"]: (str(image["file_name"]), list[Any]()) for image in document["images"]}
    if len(images) < len(document["images"]):
        raise InputError(f"{path}: two images have one id, so it is not clear whose boxes are whose.")
    numbers = {key: number for number, key in enumerate(classes)}
    spoiled = set()
    for place, annotation in enumerate(document.get("annotations", [])):
        key = annotation["image_id"]
        category = annotation.get("category_id")
        box = annotation.get("bbox")
        is_crowd = _CROWD.get(str(annotation.get("iscrowd")).lower())
        if key not in images:
            options.refuse(f"{path}: annotation {place:,}: there is no image with the id {key!r}.")
        elif problem := _problem(box, is_crowd) or (category not in numbers and f"there is no category {category!r}"):
            options.refuse(f"{path}: image {quote(images[key][0])}, annotation {place:,}: {problem}.")
            spoiled.add(key)
        else:
            x, y, width, height = box
            images[key][1].append(((x, y, x + width, y + height), numbers[category], is_crowd))
    return [image for key, image in images.items() if key not in spoiled]


def _sizes(images: list[Any]) -> dict[str, tuple[float, float]]:
    """The height and width of each image that states them. Some programs write 0 or null."""
    stated = {str(image["file_name"]): (image.get("height"), image.get("width")) for image in images}
    return {name: size for name, size in stated.items() if all(type(n) in (int, float) and 0 < n < 2**31 for n in size)}


def _doubt(images: list[tuple[str, list[Any]]], sizes: dict[str, tuple[float, float]]) -> str | None:
    """Signs that the boxes follow another convention than COCO's."""
    count = 0
    outside = list[str]()
    largest = 0
    for name, objects in images:
        height, width = sizes.get(name, (_LARGEST, _LARGEST))
        for (_, _, right, bottom), _, _ in objects:
            count = count + 1
            largest = max(largest, right, bottom)
            if right > 1.1 * width or bottom > 1.1 * height:
                outside.append(name)
    if largest < 2 and any(n % 1 for _, objects in images for box, _, _ in objects for n in box):
        return "every box ends within two pixels of the corner. If they are fractions of the image, make them pixels."
    if 10 * len(outside) > count:
        return (
            f"{len(outside):,} of {count:,} boxes reach far outside their image, as in {quote(outside[0])}. "
            'A "bbox" is read as x, y, width and height: if these are two corners, convert them.'
        )
    return None


def _problem(box: Any, is_crowd: bool | None) -> str | None:
    if is_crowd is None:
        return 'its "iscrowd" is not 0 or 1'
    if box is None:
        return 'it has no "bbox", and only boxes are read'
    if not (
        isinstance(box, list) and len(box) == 4 and all(type(n) in (int, float) and abs(n) < _LARGEST for n in box)
    ):
        return 'its "bbox" is not the four numbers x, y, width and height'
    return f'its "bbox" {box} has a negative width or height' if min(box[2:]) < 0 else None
