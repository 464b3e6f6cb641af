"""One record's images, masks and sounds: read, checked and shrunk, with its masks and boxes following its image."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from shardfmt.arguments import option
from shardfmt.convert.input_files import read_file
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.media import image_files
from shardfmt.convert.sources.python.python_column import Unreadable
from shardfmt.convert.sources.source import Source
from shardfmt.errors import CorruptError, UsageError, quote
from shardfmt.format.field import Field
from shardfmt.media.audio import check_audio
from shardfmt.media.boxes import box_problem
from shardfmt.media.geometry import Size
from shardfmt.media.image import as_grey, check_image
from shardfmt.media.mask import decode_mask, looks_like_mask, size_mismatch
from shardfmt.media.shrink import Shrunk, central_pixels, shrink_boxes, shrink_image, shrink_mask, shrink_pixels
from shardfmt.storage.location import Location
from shardfmt.write.field_encoder import Encoder
from shardfmt.write.numbers import Misfit

_LOOKS = 16  # How many images of a field are examined for being masks.
_MASK_NAME = re.compile(r"mask|seg|label|annot|^gt", re.IGNORECASE)


class _Learned:
    """What the earlier fields of one record have shown."""

    def __init__(self) -> None:
        self.image: tuple[str, Shrunk] | None = None  # The first, with its field's name.
        self.size: Size | None = None  # The first image's, upright, before any resizing.
        self.seconds: dict[bytes, float] = {}


class MediaLoader:
    """Threads may share it. `names` are the fields that it has work on, with the images first."""

    def __init__(self, source: Source, types: Mapping[str, Field], options: PackSettings) -> None:
        self._source = source
        self._types = types
        self._options = options
        self._reader = image_files.ListedFiles()
        self.names = sorted(filter(self._has_work, types), key=lambda name: types[name].meaning != "image")
        self._looks = dict.fromkeys(self.names, _LOOKS)
        self._has_targets = bool(source.sizes) or any(field.meaning == "mask" for field in types.values())

    def _has_work(self, name: str) -> bool:
        options = self._options
        source = self._source
        field = self._types[name]
        if field.meaning in ("image", "mask", "boxes") and options.resize:
            return True
        if field.meaning == "image" and field.is_file and (options.pixels or options.decoded):
            return True
        if field.meaning in ("image", "mask", "audio"):
            return not (source.checked and field == source.types.get(name))
        is_listed = bool(options.root_folder and options.declared(name) and not field.shape) or name in source.listed
        return (field.dtype == "bytes" and is_listed) or name == source.seconds

    def load(self, folder: Location, values: tuple[Any, ...]) -> list[Any]:
        """What to store for the values of `names`. A bad one gives an `Unreadable`."""
        learned = _Learned()
        return [self._load(name, folder, learned, value) for name, value in zip(self.names, values, strict=True)]

    def _load(self, name: str, folder: Location, learned: _Learned, value: Any) -> Any:
        field = self._types[name]
        source = self._source
        if isinstance(value, list) and field.shape and not field.is_array:
            items = list(map(partial(self._load, name, folder, learned), value))
            return next((item for item in items if isinstance(item, Unreadable)), items)
        is_own = name in source.types and name in source.listed  # A folder's own file, which no table lists.
        root = None if is_own else self._options.root_folder
        is_path = isinstance(value, Location) or (isinstance(value, str) and field.meaning != "boxes")
        data: Any = bytes(value) if isinstance(value, bytearray | memoryview) else value
        try:
            if isinstance(value, Location):
                data = read_file(value)
            elif is_path:
                data = self._reader.read(value, folder, root, field.meaning)
        except (OSError, ValueError) as error:
            place = f" under {quote(str(root or folder) or '.')} (see {option('root')})" * isinstance(value, str)
            return Unreadable(f"cannot read {quote(value)}{place}: {getattr(error, 'strerror', None) or error}")
        try:
            return self._prepared(name, data, value if is_path else name, learned)
        except CorruptError as error:
            is_named = isinstance(value, Location) or (is_path and not is_own)
            return Unreadable((f"{quote(value)}: " if is_named else "") + str(error).rstrip("."))

    def _prepared(self, name: str, data: Any, origin: object, learned: _Learned) -> Any:
        """Raises `CorruptError` for a broken file. A value of the wrong kind is left for the writer to refuse."""
        field = self._types[name]
        if data is None or isinstance(data, Unreadable) or (isinstance(data, np.ndarray) and np.ma.is_masked(data)):
            return data
        if field.meaning == "image":
            return self._image(name, data, origin, learned)
        if field.meaning == "mask":
            return self._mask(name, data, origin, learned)
        if field.meaning == "boxes" and learned.image:
            with suppress(TypeError, ValueError):
                if not box_problem(np.reshape(data, (len(data), 4))):
                    return shrink_boxes(data, learned.image[1])
        elif isinstance(data, bytes) and (field.meaning == "audio" or name == self._source.seconds):
            if data not in learned.seconds:
                learned.seconds[data] = check_audio(data)
            return data if field.meaning == "audio" else learned.seconds[data]
        return data

    def _image(self, name: str, data: Any, origin: object, learned: _Learned) -> Any:
        field = self._types[name]
        options = self._options
        if not isinstance(data, bytes):
            if field.is_file or not options.resize:
                return data
            try:
                Encoder(name, Field(field.dtype, (None, None, *field.shape[2:])), declared=True).one(data)
            except Misfit:
                return data
            shrunk = shrink_pixels(np.asarray(data, np.uint8), options.resize)
        elif field.is_file and options.pixels:
            return self._examined(name, data, central_pixels(data, options.pixels))
        elif field.is_file and not (options.resize or options.decoded):
            self._measured(check_image(data, exif=self._has_targets), origin, learned)
            return self._examined(name, data, data)
        else:
            shrunk = shrink_image(data, options.resize, options.decoded or not field.is_file)
            if field.shape and field.shape[2:] != (3,):
                grey = as_grey(shrunk.image)
                shrunk = shrunk._replace(image=grey if field.shape[2:] else grey[..., 0])
            self._examined(name, data, None)
        self._measured(shrunk.before, origin, learned)
        if options.resize and not learned.image:
            learned.image = f"field {quote(name)}", shrunk
        return shrunk.image

    def _measured(self, size: Size, origin: object, learned: _Learned) -> None:
        """Refuse an image for which the input states another size, because its boxes are then for other pixels."""
        learned.size = learned.size or size
        stated = self._source.sizes.get(str(origin), size)
        if stated == size:
            return
        problem = f"it is {size[1]:,} by {size[0]:,}, but its annotations say {stated[1]:,} by {stated[0]:,}"
        if stated != size[::-1]:
            raise CorruptError(f"{problem}, so its boxes would be misplaced. Pack the images that were annotated")
        self._turned(origin, problem)

    def _turned(self, origin: object, problem: str) -> None:
        """For targets that fit the image without its EXIF rotation. They stay right only beside the unchanged file."""
        advice = "If they ignore an EXIF rotation, pack the images unchanged, and load them with exif=False"
        if self._options.resize or self._options.decoded or self._options.pixels:
            raise CorruptError(f"{problem}, so its targets would be misplaced. {advice}")
        self._options.note(f"{quote(origin)}: {problem}, so its targets may be misplaced. {advice}.", about=advice)

    def _examined(self, name: str, data: bytes, stored: Any) -> Any:
        """Refuse an image file that holds values that are not colours. Gives `stored`."""
        if problem := image_files.out_of_range(data):
            raise CorruptError(
                f"{problem}, and decoding it as an image would clip them. "
                f"Pack such images as arrays, or keep their files with {option('types', {name: 'bytes'})}"
            )
        if self._looks[name] > 0 and _MASK_NAME.search(name) and not self._options.declared(name):
            self._looks[name] -= 1
            if not self._source.checked and looks_like_mask(data, True):
                raise UsageError(
                    f"Field {quote(name)} has images with few distinct values. If they are class ids, pass "
                    f"{option('types', {name: 'mask'})}, or resizing would blend them. "
                    f"If they are pictures, pass {option('types', {name: 'image'})}."
                )
        return stored

    def _mask(self, name: str, data: Any, origin: object, learned: _Learned) -> Any:
        if not isinstance(data, bytes):
            try:
                data = Encoder("", self._types[name], declared=True).one(data)
            except Misfit:
                return data
        if data.startswith(b"\xff\xd8"):
            raise CorruptError(
                "this mask is a JPEG, which changes ids near every edge. Save masks as PNG, or keep these as pictures "
                f"with {option('types', {name: 'image'})}"
            )
        if learned.image:
            return shrink_mask(data, learned.image[1], learned.image[0])
        size = decode_mask(data).shape
        if learned.size and size == learned.size[::-1] != learned.size:
            self._turned(origin, f"the mask is {size[1]:,} by {size[0]:,}, but its image is {size[0]:,} by {size[1]:,}")
        elif learned.size and size != learned.size:
            raise size_mismatch(size, learned.size, "its image")
        return data
