"""YOLO's layout: a `data.yaml` that names the images of each split, and a text file with the objects of each image."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt.arguments import option
from shardfmt.convert.input_files import contents, exists, head_of, is_folder, is_inside, relative_name, suffix, walk
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.media.annotations import AnnotatedImage, BySize, annotated_source
from shardfmt.convert.sources.media.image_folder import kind_by_name
from shardfmt.convert.sources.source import Source
from shardfmt.convert.sources.text.text_files import whole_text
from shardfmt.errors import InputError, listing, quote
from shardfmt.media.geometry import Size
from shardfmt.media.outlines import fill_polygons
from shardfmt.storage.location import Location, is_url

_SPLITS = ("train", "val", "valid", "test")
_MOST_CLASSES = 10**6
_MOST_POINTS = 10**4
_OVERREACH = 0.5  # A box or an outline may leave its image by this share. Further out, the numbers are pixels.


class _Objects(NamedTuple):
    """Those of one image, in fractions of its width and height."""

    labels: list[int]
    boxes: list[NDArray[np.float64]]
    outlines: list[NDArray[np.float64]]  # For those that have one.
    points: list[NDArray[np.float64]]


def is_description(path: Location) -> bool:
    if suffix(path) not in (".yaml", ".yml"):
        return False
    head = head_of(path, 2**20).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    has_split = re.search(rb"""(^|[\r\n{,])\s*["']?(train|val|valid|test)["']?\s*:""", head)
    return bool(has_split and re.search(rb"""(^|[\r\n{,])\s*["']?(names|nc)["']?\s*:""", head))


def find_description(folder: Location) -> Location | None:
    paths = list(filter(is_description, (folder / name for name, inner in contents(folder).items() if not inner)))
    if len(paths) > 1:
        raise InputError(
            f"{folder}: {listing(sorted(path.name for path in paths))} each describe a data set. Name one."
        )
    return paths[0] if paths else None


def read(path: Location, options: PackSettings) -> dict[str, Source]:
    """A source for each split."""
    description = _Description(path, options)
    splits = {split: description.images(split) for split in _SPLITS if description.values.get(split)}
    for split in [split for split, images in splits.items() if not images]:
        if split != "test" or len(splits) == 1:  # Many descriptions name test images that were never made.
            raise InputError(
                f"{path}: there are no images at {quote(description.values[split])}, which it names as {split}. "
                f"Correct that, or pass the folder that it starts from as {option('root')}."
            )
        options.note(f"{path}: skipped the split {quote(split)}, whose images are not there")
        del splits[split]
    if not splits:
        raise InputError(f"{path}: it names no images, under {listing(_SPLITS)}.")

    labelled = {split: dict(description.objects(images, split)) for split, images in splits.items()}
    found = [objects for images in labelled.values() for _, objects in images.values() if objects]
    types = {"boxes": "boxes", "label": "label[*]"}
    if any(each.outlines for each in found):
        types["masks"] = "mask[*]" + "?" * any(len(each.outlines) < len(each.boxes) for each in found)
    if description.point_count:
        types["points"] = f"points[*,{description.point_count},3]"
    metadata = description.metadata()

    sources = {}
    for split, images in labelled.items():
        annotated = [
            AnnotatedImage(
                relative_name(image, description.top),
                description.top,
                label_file or path,
                partial(_targets, objects, description.point_count) if objects else dict,
            )
            for image, (label_file, objects) in images.items()
        ]
        files = [path, *images, *(label_file for label_file, _ in images.values() if label_file)]
        has_targets = any(objects for _, objects in images.values())
        others: Any = {"metadata": metadata, "files": files.copy, "by_size": ["boxes", "masks", "points"]}
        sources[split] = annotated_source(annotated, types if has_targets else {}, description.classes, **others)
    return sources


def _targets(objects: _Objects, point_count: int) -> dict[str, Any]:
    def boxes(size: Size) -> NDArray[np.float32]:
        return (np.reshape(objects.boxes, (-1, 4)) * (size[::-1] * 2)).astype(np.float32)

    def masks(size: Size) -> list[NDArray[np.bool_]]:
        return [fill_polygons([outline * size[::-1]], size) for outline in objects.outlines]

    def points(size: Size) -> NDArray[np.float32]:
        shape = len(objects.points), point_count, 3
        return (np.reshape(objects.points, shape) * (*size[::-1], 1)).astype(np.float32)

    return {
        "boxes": BySize(boxes),
        "label": np.array(objects.labels, np.int64),
        "masks": BySize(masks) if len(objects.outlines) == len(objects.boxes) else None,
        "points": BySize(points),
    }


class _Description:
    """Only files under its own folder are read, or with the option `root` under that."""

    def __init__(self, path: Location, options: PackSettings) -> None:
        import yaml

        self._path = path
        self._options = options
        self.top = options.root_folder or path.parent
        try:
            # Every value stays text, so that a class named no, null or 007 keeps its name.
            self.values = yaml.load(whole_text(path, options), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{path}: this is not valid YAML: {' '.join(str(error).split())}") from None
        if not isinstance(self.values, dict):
            raise InputError(f"{path}: expected keys such as train and names.")
        self.values = {key: value for key, value in self.values.items() if value not in ("null", "None", "~")}
        self.classes = self._classes()
        shape = self._numbers("kpt_shape", _MOST_POINTS) or [0, 3]
        if len(shape) != 2 or shape[1] not in (2, 3):
            raise InputError(f"{path}: kpt_shape must be the number of points, and then 2 or 3; found {shape}.")
        self.point_count, self._per_point = shape

    def _numbers(self, key: str, most: int) -> list[int]:
        values = self.values.get(key) or []
        texts = values if isinstance(values, list) else [values]
        if not all(isinstance(text, str) and re.fullmatch(r"[0-9]{1,9}", text) and int(text) <= most for text in texts):
            raise InputError(f"{self._path}: {key} must be whole numbers up to {most:,}.")
        return list(map(int, texts))

    def _classes(self) -> list[str]:
        counts = self._numbers("nc", _MOST_CLASSES)
        names = self.values.get("names") or list(map(str, range(counts[0] if counts else 0)))
        if isinstance(names, dict):
            names = [names.get(str(number)) for number in range(len(names))]
        if not isinstance(names, list) or not names or not all(isinstance(name, str) for name in names):
            raise InputError(f"{self._path}: names must list the classes, or number them from 0 with no gap.")
        if counts not in ([], [len(names)]):
            raise InputError(f"{self._path}: nc is {counts[0]:,}, but there are {len(names):,} names.")
        repeated = {name for name, count in Counter(names).items() if count > 1}
        return [f"{name} ({number})" if name in repeated else name for number, name in enumerate(names)]

    def metadata(self) -> dict[str, Any]:
        order = self._numbers("flip_idx", _MOST_POINTS)
        if not order or not self.point_count:
            return {}
        if sorted(order) != list(range(self.point_count)) or any(order[other] != n for n, other in enumerate(order)):
            raise InputError(f"{self._path}: flip_idx must swap pairs among the {self.point_count:,} points.")
        return {"flip_pairs": [[place, other] for place, other in enumerate(order) if place < other]}

    def images(self, split: str) -> list[Location]:
        entries = self.values[split]
        images: list[Location] = []
        for entry in entries if isinstance(entries, list) else [entries]:
            found = self._find(entry, [self.top]) if isinstance(entry, str) else None
            if found is None:
                return []
            if is_folder(found):
                images += [path for path in walk(found) if kind_by_name(path.name) == "image"]
                continue
            for line in filter(None, map(str.strip, whole_text(found, self._options).split("\n"))):
                if image := self._find(line, [found.parent, self.top]):
                    images.append(image)
                else:
                    self._options.refuse(f"{found}: there is no image {quote(line)} under {quote(self.top)}.")
        return images

    def _find(self, name: str, folders: Sequence[Location]) -> Location | None:
        """A name may start from `path`, from a folder of the machine that it was written on, or with a stray `..`."""
        name = name.replace("\\", "/")
        if is_url(name):
            return None
        start = self.values.get("path")
        whole = posixpath.normpath(posixpath.join(start.replace("\\", "/") if isinstance(start, str) else "", name))
        parts = [part for part in whole.split("/") if part not in ("", "..")]
        # The last two parts must stay, or images/train could be taken for labels/train.
        least = min(2, len(posixpath.normpath(name).strip("./").split("/")))
        endings = ["/".join(parts[first:]) for first in range(len(parts) - least + 1)]
        places = (folder / ending for ending in endings for folder in folders)
        return next((place for place in places if self._is_allowed(place) and exists(place)), None)

    def _is_allowed(self, place: Location) -> bool:
        return is_inside(place / "x", self.top)

    def objects(
        self, images: list[Location], split: str
    ) -> Iterator[tuple[Location, tuple[Location | None, _Objects | None]]]:
        """For each image, its text file and its objects. With no file it has none, unless no test image has a file."""
        label_files = list(map(self._label_file, images))
        if not any(label_files) and split != "test":
            raise InputError(
                f"{self._path}: no image of {quote(split)} has a text file with its objects, such as "
                f"{quote(self._label_names(images[0])[0])}."
            )
        has_labels = any(label_files)
        for image, label_file in zip(images, label_files, strict=True):
            objects = _Objects([], [], [], [])
            lines = whole_text(label_file, self._options).splitlines() if label_file else []
            try:
                for number, line in enumerate(lines, 1):  # noqa: B007  The message has its number.
                    if line.strip():
                        self._add(line.split(), objects)
            except ValueError as problem:
                self._options.refuse(f"{label_file}: line {number:,}: {problem}.")
                continue
            yield image, (label_file, objects if has_labels else None)

    def _label_names(self, image: Location) -> list[str]:
        """In the folder `labels` in place of the last `images`, or else beside the image."""
        name = posixpath.splitext(relative_name(image, self.top))[0] + ".txt"
        before, found, after = f"/{name}".rpartition("/images/")
        return [f"{before}/labels/{after}".lstrip("/"), name] if found else [name]

    def _label_file(self, image: Location) -> Location | None:
        return next(filter(exists, (self.top / name for name in self._label_names(image))), None)

    def _add(self, words: list[str], objects: _Objects) -> None:
        """Raises `ValueError` with what is wrong."""
        try:
            label, *others = map(float, words)
        except ValueError:
            raise ValueError("expected only numbers, with spaces between them and a point before decimals") from None
        numbers = np.array(others)
        if not (label.is_integer() and 0 <= label < len(self.classes)):
            raise ValueError(f"there is no class {words[0]}, for {quote(self._path.name)} has {len(self.classes):,}")
        box_length = 4 + self.point_count * self._per_point
        is_outline = not self.point_count and len(numbers) >= 6 and len(numbers) % 2 == 0
        if len(numbers) != box_length and not is_outline:
            expected = f"{box_length:,} numbers" if self.point_count else "x, y, width and height, or an outline"
            raise ValueError(f"expected {expected} after the class, found {len(numbers):,} numbers")
        places = numbers if is_outline else numbers[:4]
        if not np.isfinite(numbers).all() or (np.abs(places - 0.5) > 0.5 + _OVERREACH).any():
            raise ValueError("its numbers must be fractions of the image, from 0 to 1")
        if is_outline:
            corners = numbers.reshape(-1, 2)
            objects.outlines.append(corners)
            objects.boxes.append(np.concatenate([corners.min(axis=0), corners.max(axis=0)]))
        elif (numbers[2:4] < 0).any():
            raise ValueError("its width or height is negative")
        else:
            objects.boxes.append(np.concatenate([numbers[:2] - numbers[2:4] / 2, numbers[:2] + numbers[2:4] / 2]))
        objects.labels.append(int(label))
        if self.point_count:
            objects.points.append(self._points(numbers[4:].reshape(-1, self._per_point)))

    def _points(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        """Without a visibility, a point that is not labelled is written as negative, or as zeros."""
        if self._per_point == 2:
            rows = np.column_stack([rows, (rows >= 0).all(axis=1) & rows.any(axis=1)])
        if (np.abs(rows[rows[:, 2] > 0, :2] - 0.5) > 0.5 + _OVERREACH).any():
            raise ValueError("its points must be fractions of the image, from 0 to 1")
        return np.where(rows[:, 2:] > 0, rows, 0)
