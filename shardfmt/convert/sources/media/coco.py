"""COCO's JSON: a record for each image, with its boxes, outlines, keypoints and captions."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt.arguments import option
from shardfmt.convert.input_files import head_of, suffix
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.media.annotations import AnnotatedImage, BySize, annotated_source
from shardfmt.convert.sources.source import Source
from shardfmt.convert.sources.tables import jsonl
from shardfmt.convert.sources.text.text_files import open_text
from shardfmt.errors import CorruptError, InputError, quote
from shardfmt.media.geometry import Size
from shardfmt.media.outlines import fill_polygons, fill_runs
from shardfmt.storage.location import Location
from shardfmt.write.renumber import natural

MAX_DOCUMENT = 2**30  # Characters. COCO's own largest file has 470 million.

_PIECE = 2**24
_LIST = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[\s*\{')
_CROWD = dict.fromkeys(["0", "0.0", "false", "none", ""], False) | dict.fromkeys(["1", "1.0", "true"], True)
_LARGEST = float(np.finfo(np.float32).max) / 2
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_MIRRORED = {"left": "right", "right": "left", "l": "r", "r": "l"}


class _Object(NamedTuple):
    box: tuple[float, float, float, float]
    category: Any
    is_crowd: bool
    outline: Any  # Polygons as arrays, COCO's dict of runs, or `None`.
    points: NDArray[np.float32] | None


@dataclass
class _Image:
    id: Any
    name: str
    size: tuple[float, float] | None
    objects: list[_Object] = field(default_factory=list)
    captions: list[str] = field(default_factory=list)


@dataclass
class Annotations:
    """What one file says. Its images are by their id."""

    path: Location
    folder: Location  # Of the images.
    images: dict[Any, _Image]
    classes: dict[Any, str]  # Each category's name, in the order of their ids.
    point_names: list[list[str]]  # Those of each category that has keypoints.


def looks_like_coco(path: Location) -> bool:
    """From the start of the file: one object, with one of COCO's lists."""
    if suffix(path) != ".json":
        return False
    head = head_of(path, 2**20).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    is_lines = re.search(rb"\}[ \t\r]*\n\s*\{", head)
    has_keys = re.search(rb'file_name"|"bbox"|"sup|"image_id"', head)
    return bool(head.startswith(b"{") and not is_lines and _LIST.search(head) and has_keys)


def read(paths: list[Location], options: PackSettings) -> Source:
    """A file that only looked like COCO is read as other JSON is."""
    files: list[Annotations] = []
    for path in paths:
        annotations = read_annotations(path, options)
        if annotations is None:
            if options.format or files:
                raise InputError(f'{path}: this is not COCO, with "categories", and a "file_name" for all "images".')
            return jsonl.read(paths, options)
        if files and annotations.classes != files[0].classes:
            raise InputError(f"{path}: its categories differ from {quote(paths[0])}'s. Append it alone.")
        files.append(annotations)
    return source_of(files)


def read_annotations(path: Location, options: PackSettings, adds_to: Annotations | None = None) -> Annotations | None:
    """`None` if it is not COCO. With `adds_to`, the file's captions and keypoints go into that."""
    document = _document(path, options)
    if document is None:
        return None
    try:
        categories = document.get("categories", [])
        point_names = [list(map(str, each["keypoints"])) for each in categories if each.get("keypoints")]
        found = Annotations(path, path.parent, {}, _classes(categories, path), point_names)
        found.images = _images(document, found.classes, path, options)
    except (KeyError, TypeError, AttributeError) as error:
        problem = f"an item lacks {error}" if isinstance(error, KeyError) else "an item or its id has a wrong type"
        raise InputError(f"{path}: this is not valid COCO: {problem}.") from None
    doubt = _doubt(list(found.images.values()))
    if doubt and options.wants("boxes") and not options.declared("boxes"):
        raise InputError(f"{path}: {doubt} If they are right, pass {option('types', {'boxes': 'boxes'})}.")
    if adds_to is not None:
        _add(found, adds_to)
    return found


def _add(extra: Annotations, main: Annotations) -> None:
    """Keypoints go to the object that has the same category and box."""
    main.point_names += extra.point_names
    for key, image in extra.images.items():
        own = main.images.get(key)
        places = {(each.category, each.box): place for place, each in enumerate(own.objects)} if own else {}
        is_matched = all((each.category, each.box) in places for each in image.objects)
        if (image.objects or image.captions) and not (own and own.name == image.name and is_matched):
            raise InputError(
                f"{extra.path}: image {quote(image.name)} or one of its objects is not in {quote(main.path)}, so the "
                f"two do not describe one data set. Pack each alone, with the folder of images as {option('root')}."
            )
        if own:
            own.captions += image.captions
            for each in image.objects:
                place = places[each.category, each.box]
                own.objects[place] = own.objects[place]._replace(points=each.points)


def source_of(files: Sequence[Annotations]) -> Source:
    """The files have the same categories, which are numbered in the order of their ids."""
    classes = files[0].classes
    images = [image for file in files for image in file.images.values()]
    objects = [each for image in images for each in image.objects]
    point_count = max((len(each.points) for each in objects if each.points is not None), default=0)
    has_outline = {each.outline is not None for each in objects}
    are_categories_numbered = all(map(_is_number, classes))
    are_images_numbered = all(_is_number(image.id) for image in images)

    types = {}
    metadata: dict[str, Any] = {}
    if classes:
        types = {"boxes": "boxes", "label": "label[*]", "iscrowd": "bool[*]"}
        types["category_id"] = "int64[*]" if are_categories_numbered else "str[*]"
        metadata["category_ids"] = {
            name: int(key) if are_categories_numbered else str(key) for key, name in classes.items()
        }
    if True in has_outline:
        types["masks"] = "mask[*]?" if False in has_outline else "mask[*]"
    if point_count:
        types["points"] = f"points[*,{point_count},3]"
        pairs = _flip_pairs([names for file in files for names in file.point_names])
        metadata |= {"flip_pairs": pairs} if pairs else {}
    if any(image.captions for image in images):
        types["captions"] = "str[*]"
    types["image_id"] = "int64" if are_images_numbered else "str"
    numbers = {key: number for number, key in enumerate(classes)}

    def targets(image: _Image) -> dict[str, Any]:
        categories = [each.category for each in image.objects]
        outlines = [each.outline for each in image.objects]
        points = np.zeros((len(image.objects), point_count, 3), np.float32)
        for row, each in zip(points, image.objects, strict=True):
            if each.points is not None:
                row[: len(each.points)] = each.points
        return {
            "boxes": np.array([each.box for each in image.objects], np.float32).reshape(-1, 4),
            "label": np.array([numbers[key] for key in categories], np.int64),
            "iscrowd": np.array([each.is_crowd for each in image.objects], bool),
            "category_id": np.array(categories, np.int64) if are_categories_numbered else list(map(str, categories)),
            # An object with only a box has an outline that nobody knows, and an empty mask would be a wrong one.
            "masks": None if any(each is None for each in outlines) else BySize(partial(_masks, outlines)),
            "points": points,
            "captions": image.captions,
            "image_id": int(image.id) if are_images_numbered else str(image.id),
        }

    annotated = [
        AnnotatedImage(image.name, file.folder, file.path, partial(targets, image))
        for file in files
        for image in file.images.values()
    ]
    sizes = {image.name: image.size for image in images} if objects else {}
    return annotated_source(annotated, types, list(classes.values()), metadata=metadata, sizes=sizes, by_size=["masks"])


def _is_number(key: Any) -> bool:
    return type(key) in (int, float) and -(2**63) <= key < 2**63 and key % 1 == 0


def _masks(outlines: Sequence[Any], size: Size) -> list[NDArray[np.bool_]]:
    masks = []
    for outline in outlines:
        if not isinstance(outline, dict):
            masks.append(fill_polygons(outline, size))
        elif outline.get("size", list(size)) == list(size):
            masks.append(fill_runs(outline["counts"], size))
        else:
            raise CorruptError(f'a mask has the "size" {outline["size"]}, but its image has {list(size)}')
    return masks


def _flip_pairs(point_names: Sequence[Sequence[str]]) -> list[list[int]] | None:
    """The points whose names differ only in left and right. `None` unless the names show them beyond doubt."""
    if len(set(map(tuple, point_names))) != 1:
        return None
    names = [tuple(word.lower() for word in _WORD_BREAK.split(name)) for name in point_names[0]]
    mirrored = [tuple(_MIRRORED.get(word, word) for word in name) for name in names]
    if len(set(names)) < len(names) or set(mirrored) != set(names):
        return None
    return [[place, names.index(other)] for place, other in enumerate(mirrored) if place < names.index(other)]


def _document(path: Location, options: PackSettings) -> dict[str, Any] | None:
    def with_arrays(members: dict[str, Any]) -> dict[str, Any]:
        """As lists, the outlines would take most of the memory. What does not convert is refused later."""
        polygons = members.get("segmentation")
        if isinstance(polygons, list) and polygons:
            with suppress(ValueError, TypeError, OverflowError):
                polygons = polygons if isinstance(polygons[0], list) else [polygons]
                members["segmentation"] = tuple(np.array(each, np.float64).reshape(-1, 2) for each in polygons if each)
        return members

    with open_text(path, options, is_lines=False) as stream:
        pieces = list(islice(iter(lambda: stream.read(_PIECE), ""), MAX_DOCUMENT // _PIECE + 1))
        if sum(map(len, pieces)) > MAX_DOCUMENT:
            raise InputError(f"{path}: it has over the limit of {MAX_DOCUMENT:,} characters. Divide it into files.")
        text = "".join(pieces)
        del pieces
    try:
        document = json.loads(text, object_hook=with_arrays)
    except (ValueError, RecursionError) as error:
        if isinstance(error, json.JSONDecodeError) and text[: error.pos].rstrip().endswith("}") and not options.format:
            return None  # It may be JSON Lines.
        raise InputError(f"{path}: it looks like COCO, but is not JSON: {error}.") from None
    if not isinstance(document, dict) or not _all_have(document.get("images"), "file_name"):
        return None
    has_captions = document.get("annotations") and _all_have(document["annotations"], "caption")
    return document if "categories" in document or has_captions else None


def _all_have(items: Any, key: str) -> bool:
    return isinstance(items, list) and all(isinstance(item, dict) and key in item for item in items)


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
) -> dict[Any, _Image]:
    images = {each["id"]: _Image(each["id"], str(each["file_name"]), _stated_size(each)) for each in document["images"]}
    if len(images) < len(document["images"]):
        raise InputError(f"{path}: two images have one id, so it is not clear whose boxes are whose.")
    spoiled = set()
    for place, annotation in enumerate(document.get("annotations", [])):
        image = images.get(annotation["image_id"])
        if image is None:
            options.refuse(f"{path}: annotation {place:,}: there is no image with the id {annotation['image_id']!r}.")
            continue
        try:
            if "bbox" not in annotation and isinstance(annotation.get("caption"), str):
                image.captions.append(annotation["caption"])
            else:
                image.objects.append(_object(annotation, classes, options))
        except ValueError as problem:
            options.refuse(f"{path}: image {quote(image.name)}, annotation {place:,}: {problem}.")
            spoiled.add(image.id)
    return {key: image for key, image in images.items() if key not in spoiled}


def _stated_size(image: dict[str, Any]) -> Any:
    """The height and the width. Some programs write 0 or null."""
    size: Any = image.get("height"), image.get("width")
    return size if all(type(n) in (int, float) and 0 < n < 2**31 for n in size) else None


def _object(annotation: dict[str, Any], classes: dict[Any, str], options: PackSettings) -> _Object:
    """Raises `ValueError` with what is wrong."""
    box = annotation.get("bbox")
    category = annotation.get("category_id")
    is_crowd = _CROWD.get(str(annotation.get("iscrowd")).lower())
    if is_crowd is None:
        raise ValueError('its "iscrowd" is not 0 or 1')
    if box is None:
        raise ValueError('it has no "bbox"')
    if not (_are_numbers(box) and len(box) == 4):
        raise ValueError('its "bbox" is not the four numbers x, y, width and height')
    x, y, width, height = box
    if min(width, height) < 0:
        raise ValueError(f'its "bbox" {box} has a negative width or height')
    if category not in classes:
        raise ValueError(f"there is no category {category!r}")

    outline = (annotation.get("segmentation") or None) if options.wants("masks") else None
    are_polygons = isinstance(outline, tuple) and all(np.isfinite(each).all() for each in outline)
    are_runs = isinstance(outline, dict) and isinstance(outline.get("counts"), list | str)
    if outline is not None and not (are_polygons or are_runs):
        raise ValueError('its "segmentation" is neither lists of x and y, nor has it "counts"')
    points = (annotation.get("keypoints") or None) if options.wants("points") else None
    if points is not None:
        if not _are_numbers(points) or len(points) % 3:
            raise ValueError('its "keypoints" are not x, y and visibility for each point')
        points = np.array(points, np.float32).reshape(-1, 3)
    return _Object((x, y, x + width, y + height), category, is_crowd, outline, points)


def _are_numbers(values: Any) -> bool:
    return isinstance(values, list) and all(type(n) in (int, float) and abs(n) < _LARGEST for n in values)


def _doubt(images: list[_Image]) -> str | None:
    """Signs that the boxes follow another convention than COCO's."""
    boxes = [each.box for image in images for each in image.objects]
    outside = list[str]()
    for image in images:
        height, width = image.size or (_LARGEST, _LARGEST)
        outside += [image.name for each in image.objects if each.box[2] > 1.1 * width or each.box[3] > 1.1 * height]
    if max((max(box[2:]) for box in boxes), default=0) < 2 and any(n % 1 for box in boxes for n in box):
        return "every box ends within two pixels of the corner. If they are fractions of the image, make them pixels."
    if 10 * len(outside) > len(boxes):
        return (
            f"{len(outside):,} of {len(boxes):,} boxes reach far outside their image, as in {quote(outside[0])}. "
            'A "bbox" is read as x, y, width and height: if these are two corners, convert them.'
        )
    return None
