"""One record's images, targets, sounds and videos: read, checked and shrunk, with its targets following its image."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from shardfmt.arguments import option
from shardfmt.convert.input_files import read_file
from shardfmt.convert.pack.mask_colours import colours_of
from shardfmt.convert.pack.segments import RECORDINGS_KEPT, Segment, SegmentCutter
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.media import image_files
from shardfmt.convert.sources.media.annotations import BySize
from shardfmt.convert.sources.python.python_column import Unreadable
from shardfmt.convert.sources.source import Source
from shardfmt.errors import CorruptError, UsageError, listing, quote
from shardfmt.format.field import Field, format_shape
from shardfmt.format.video import VideoFile
from shardfmt.media.audio import check_audio
from shardfmt.media.boxes import box_problem
from shardfmt.media.geometry import Size
from shardfmt.media.image import ImageFile, as_grey, check_image
from shardfmt.media.maps import decode_map, encode_map, is_deep, is_photograph
from shardfmt.media.mask import decode_mask, encode_mask, looks_like_mask, size_mismatch, with_colours_as_ids
from shardfmt.media.rotation import rotation_of, without_rotation
from shardfmt.media.shrink import Shrunk, central_pixels, shrink_image, shrink_pixels, shrunk_size
from shardfmt.media.shrink_video import shrink_video
from shardfmt.media.targets import stretched
from shardfmt.media.video import has_sound, scanned
from shardfmt.storage.location import Location
from shardfmt.write.field_encoder import Encoder
from shardfmt.write.numbers import Misfit, as_array

_LOOKS = 16  # How many images of a field are examined for being masks.
_MASK_NAME = re.compile(r"mask|seg|label|annot|^gt", re.IGNORECASE)
_WITH_PIXELS = ("image", "map", "mask")  # In the order in which they lead a record.
_COORDINATES = ("boxes", "points")


class _Value(NamedTuple):
    """A value after reading, or one item of a list."""

    data: Any
    origin: object  # Its path, or else its field's name.
    is_named: bool  # Whether an error should say the path.


class _Leader(NamedTuple):
    """A record's first image, or without one its first map or mask."""

    name: str
    before: Size  # Upright.
    after: Size


class _Learned:
    """What the earlier fields of one record have shown."""

    def __init__(self) -> None:
        self.leader: _Leader | None = None
        self.seconds: dict[bytes, float] = {}


class MediaLoader:
    """Threads may share it. `names` are the fields that it has work on, with the images first."""

    def __init__(self, source: Source, types: Mapping[str, Field], options: PackSettings) -> None:
        self._source = source
        self._types = types
        self._options = options
        self._reader = image_files.ListedFiles()
        self._cutter = SegmentCutter()
        self._read_recording = lru_cache(RECORDINGS_KEPT)(self._read)
        places = {meaning: place for place, meaning in enumerate(_WITH_PIXELS)}
        self.names = sorted(filter(self._has_work, types), key=lambda name: places.get(types[name].meaning or "", 3))
        self._looks = dict.fromkeys(self.names, _LOOKS)
        self._bands: dict[str, tuple[int, ...]] = {}  # Those of the first map of each field.
        self._with_pixels = [name for name in self.names if types[name].meaning in _WITH_PIXELS and types[name].is_file]

    def _has_work(self, name: str) -> bool:
        options = self._options
        source = self._source
        field = self._types[name]
        if name in source.by_size or (field.meaning in (*_WITH_PIXELS, *_COORDINATES, "video") and options.resize):
            return True
        if field.meaning == "image" and field.is_file and (options.pixels or options.decoded):
            return True
        if field.meaning in _WITH_PIXELS and options.exif is False:
            return True
        if field.meaning in (*_WITH_PIXELS, "audio", "video"):
            return not (source.checked and field == source.types.get(name))
        if self._may_be_left_behind(name):
            return True
        is_listed = bool(options.root_folder and options.declared(name) and not field.shape) or name in source.listed
        return (field.dtype == "bytes" and is_listed) or name == source.seconds

    def _may_be_left_behind(self, name: str) -> bool:
        field = self._types[name]
        is_plain = field.is_array and not field.meaning and not self._options.declared(name)
        return is_plain and len(field.shape) in (2, 3) and bool(self._options.resize or self._options.pixels)

    def load(self, folder: Location, values: tuple[Any, ...]) -> list[Any]:
        """What to store for the values of `names`. A bad one gives an `Unreadable`."""
        read = {name: self._read(name, folder, value) for name, value in zip(self.names, values, strict=True)}
        if self._with_pixels:
            self._settle_rotation(read)
        learned = _Learned()
        return [self._load(name, value, learned) for name, value in read.items()]

    def _read(self, name: str, folder: Location, value: Any) -> _Value:
        field = self._types[name]
        source = self._source
        if isinstance(value, Segment):
            return self._read_segment(name, folder, value)
        if isinstance(value, list) and field.is_list:
            return _Value([self._read(name, folder, item) for item in value], name, False)
        is_own = name in source.types and name in source.listed  # A folder's own file, which no table lists.
        root = None if is_own else self._options.root_folder
        holds_numbers = field.is_array and field.meaning != "image" and name != source.seconds
        if not isinstance(value, Location) and (holds_numbers or not isinstance(value, str)):
            return _Value(bytes(value) if isinstance(value, bytearray | memoryview) else value, name, False)
        try:
            if isinstance(value, Location):
                return _Value(read_file(value), value, True)
            return _Value(self._reader.read(value, folder, root, field.meaning), value, not is_own)
        except (OSError, ValueError) as error:
            place = f" under {quote(str(root or folder) or '.')} (see {option('root')})" * isinstance(value, str)
            problem = f"cannot read {quote(value)}{place}: {getattr(error, 'strerror', None) or error}"
            return _Value(Unreadable(problem), value, False)

    def _read_segment(self, name: str, folder: Location, segment: Segment) -> _Value:
        recording = self._read_recording(name, folder, segment.file)
        if not isinstance(recording.data, bytes):
            return recording
        try:
            return recording._replace(data=self._cutter.cut(recording.data, segment))
        except CorruptError as error:
            return recording._replace(data=_unreadable(recording, error))

    def _settle_rotation(self, read: dict[str, _Value]) -> None:
        """Takes the EXIF rotation out of the record's files, if its targets were made without it."""
        first = self._with_pixels[0]
        try:
            if self._options.exif is False or (self._options.exif is None and self._targets_ignore_rotation(read)):
                for name in self._with_pixels:
                    read[name] = _each(read[name], without_rotation)
        except CorruptError as error:
            read[first] = read[first]._replace(data=_unreadable(read[first], error))

    def _targets_ignore_rotation(self, read: dict[str, _Value]) -> bool:
        """Raises `CorruptError` if that cannot be told. A mask with the image's own rotation turns with it."""
        first, *others = self._with_pixels
        image, origin, _ = read[first]
        targets = [(name, read[name].data) for name in others if self._types[name].meaning != "image"]
        targets = [(name, data[0].data if isinstance(data, list) and data else data) for name, data in targets]
        targets = [(name, data) for name, data in targets if isinstance(data, bytes) or getattr(data, "ndim", 0) > 1]
        is_annotated = str(origin) in self._source.sizes
        if not (targets or is_annotated) or not isinstance(image, bytes) or self._types[first].meaning != "image":
            return False
        turn = rotation_of(image)
        if turn == 1:
            return False
        size = self._source.sizes.get(str(origin))
        if not is_annotated:
            name, data = targets[0]
            if isinstance(data, bytes) and rotation_of(data) == turn:
                return False
            size = self._size_of_target(name, data)
        upright = ImageFile(image, exif=True).size
        if size is not None and upright != upright[::-1] and turn > 4:
            return size == upright[::-1]
        raise CorruptError(
            "it has an EXIF rotation, and its targets would fit it either way. If they were made for the pixels as "
            f"they are stored, pass {option('exif', False)}. If they were made for the image as a viewer shows it, "
            f"pass {option('exif', True)}"
        )

    def _size_of_target(self, name: str, data: Any) -> Any:
        field = self._types[name]
        if isinstance(data, bytes):
            return (decode_map if field.meaning == "map" else decode_mask)(data).shape[:2]
        return tuple(data.shape[:2] if field.meaning == "map" else data.shape[-2:])

    def _load(self, name: str, value: _Value, learned: _Learned) -> Any:
        data = value.data
        try:
            if isinstance(data, BySize):
                if learned.leader is None:  # The image is bad, and its own error is the one to report.
                    return self._without_image(name)
                data = data.make(learned.leader.before)
            if self._types[name].is_list and (isinstance(data, list) or getattr(data, "ndim", 0) == 3):
                items = [item if isinstance(item, _Value) else _Value(item, name, False) for item in data]
                loaded = [self._load_item(name, item, learned) for item in items]
                return next((item for item in loaded if isinstance(item, Unreadable)), loaded)
        except CorruptError as error:
            return _unreadable(value, error)
        return self._load_item(name, value._replace(data=data), learned)

    def _without_image(self, name: str) -> Unreadable:
        if not any(field.meaning == "image" for field in self._types.values()):
            raise UsageError(f'Field {quote(name)} needs the size of its image. Add "image" to {option("fields")}.')
        return Unreadable("its image cannot be read")

    def _load_item(self, name: str, value: _Value, learned: _Learned) -> Any:
        """A value of the wrong kind is left for the writer to refuse."""
        field = self._types[name]
        data = value.data
        if data is None or isinstance(data, Unreadable) or (isinstance(data, np.ndarray) and np.ma.is_masked(data)):
            return data
        try:
            if field.meaning == "image":
                return self._image(name, data, value.origin, learned)
            if field.meaning in ("map", "mask"):
                return self._map_or_mask(name, data, learned)
            if field.meaning in _COORDINATES:
                return _scaled(data, field, learned.leader)
            if isinstance(data, bytes) and field.meaning == "video":
                return self._video(name, data, learned)
            if isinstance(data, bytes) and (field.meaning == "audio" or name == self._source.seconds):
                if data not in learned.seconds:
                    is_video = name == self._source.seconds and "video" in self._source.types
                    learned.seconds[data] = scanned(data).frames.seconds if is_video else check_audio(data)
                return data if field.meaning == "audio" else learned.seconds[data]
        except CorruptError as error:
            return _unreadable(value, error)
        if self._may_be_left_behind(name):
            self._refuse_if_left_behind(name, data, learned.leader)
        return data

    def _video(self, name: str, data: bytes, learned: _Learned) -> VideoFile:
        resize = self._options.resize
        coordinates = [name for name, field in self._types.items() if field.meaning in _COORDINATES]
        if resize and coordinates and not self._with_pixels:
            raise UsageError(
                f"{listing(coordinates)} follow an image, and would no longer match the shrunk video. Leave out "
                f"{option('resize')}, or leave them out with {option('fields')}."
            )
        file = shrink_video(data, resize) if resize else scanned(data)
        if resize and has_sound(data):
            self._options.note(
                f"Field {quote(name)} has videos with sound, and {option('resize', resize)} leaves the sound out. "
                "To keep it, list sound files or the videos in a second field, with "
                f"{option('types', {'sound': 'audio'})}."
            )
        learned.seconds[data] = file.frames.seconds
        return file

    def _refuse_if_left_behind(self, name: str, data: Any, leader: _Leader | None) -> None:
        shape: tuple[int, ...] = ()
        with suppress(Misfit):
            shape = as_array(data).shape
        if leader is None or leader.before == leader.after or leader.before not in (shape[:2], shape[1:]):
            return
        field = self._types[name]
        is_whole = field.numpy_dtype.kind in "biu"
        meaning = "mask[*]" if shape[:2] != leader.before else "mask" if is_whole and len(shape) == 2 else "map"
        raise UsageError(
            f"Field {quote(name)} has the height and width of its image, and would no longer match it. To shrink it "
            f"too, pass {option('types', {name: meaning})}, with {option('resize')}. To store it as it is, pass "
            f"{option('types', {name: field})}."
        )

    def _image(self, name: str, data: Any, origin: object, learned: _Learned) -> Any:
        field = self._types[name]
        options = self._options
        if not isinstance(data, bytes):
            if field.is_file:
                return data
            try:
                Encoder(name, Field(field.dtype, (None, None, *field.shape[2:])), declared=True).one(data)
            except Misfit:
                return data
            shrunk = shrink_pixels(np.asarray(data, np.uint8), options.resize)
        else:
            if field.is_file and options.pixels:
                shrunk = Shrunk(central_pixels(data, options.pixels), ImageFile(data, exif=True).size, (0, 0))
            elif field.is_file and not (options.resize or options.decoded):
                size = check_image(data, exif=True)
                shrunk = Shrunk(data, size, size)
            else:
                shrunk = shrink_image(data, options.resize, options.decoded or not field.is_file)
            if field.is_array and field.shape[2:] != (3,):
                grey = as_grey(shrunk.image)
                shrunk = shrunk._replace(image=grey if field.shape[2:] else grey[..., 0])
            self._examine(name, data)
        stated = self._source.sizes.get(str(origin)) or shrunk.before
        if stated != shrunk.before:
            height, width = shrunk.before
            raise CorruptError(
                f"it is {width:,} by {height:,}, but its annotations say {stated[1]:,} by {stated[0]:,}, so its boxes "
                "would be misplaced. Pack the images that were annotated"
            )
        learned.leader = learned.leader or _Leader(name, shrunk.before, shrunk.after)
        return shrunk.image

    def _examine(self, name: str, data: bytes) -> None:
        """Refuse an image file that holds values that are not colours."""
        is_declared = self._options.declared(name) is not None
        problem = image_files.out_of_range(data)
        if not problem and not is_declared and not self._source.checked and is_deep(data) and not is_photograph(data):
            problem = "it has more bits, bands or pages than an image"
        if problem:
            raise CorruptError(
                f"{problem}, and decoding it as an image would lose values. To keep them all, pass "
                f"{option('types', {name: 'map'})}"
            )
        if self._looks[name] > 0 and _MASK_NAME.search(name) and not is_declared:
            self._looks[name] -= 1
            if not self._source.checked and looks_like_mask(data, True):
                raise UsageError(
                    f"Field {quote(name)} has images with few distinct values. If they are class ids, pass "
                    f"{option('types', {name: 'mask'})}, or resizing would blend them. "
                    f"If they are pictures, pass {option('types', {name: 'image'})}."
                )

    def _map_or_mask(self, name: str, data: Any, learned: _Learned) -> Any:
        """Checked against its image, and at that one's new size."""
        field = self._types[name]
        is_map = field.meaning == "map"
        is_stack = field.is_array and not is_map and len(field.shape) == 3
        if isinstance(data, bytes):
            data = data if is_map else self._with_ids(name, data)
            values = decode_map(data) if is_map else decode_mask(data)
        else:
            try:
                values = as_array(data)
            except Misfit:
                return data
            if values.dtype.kind not in "biuf" or values.ndim not in ((2, 3) if is_map else (2 + is_stack,)):
                return data
            values = np.moveaxis(values, 0, 2) if is_stack else values
        if is_map and self._bands.setdefault(name, values.shape[2:]) != values.shape[2:]:
            others = format_shape((None, None, *self._bands[name]))
            raise CorruptError(f"its shape is {format_shape(values.shape)}, but other maps of this field are {others}")

        size = values.shape[0], values.shape[1]
        if not all(size):
            return data
        learned.leader = leader = learned.leader or _Leader(name, size, shrunk_size(size, self._options.resize))
        if size != leader.before:
            raise size_mismatch(size, leader.before, f"field {quote(leader.name)}", "map" if is_map else "mask")
        if leader.after != size:
            values = stretched(values, leader.after)
        elif isinstance(data, bytes) and field.is_file:
            return data
        if field.is_array:
            return np.moveaxis(values, 2, 0) if is_stack else values
        if is_map:
            return encode_map(values)
        return encode_mask(values) if isinstance(data, bytes) or values.dtype == bool else values

    def _with_ids(self, name: str, mask: bytes) -> bytes:
        if mask.startswith(b"\xff\xd8"):
            raise CorruptError(
                "this mask is a JPEG, which changes ids near every edge. Save masks as PNG, or keep these as pictures "
                f"with {option('types', {name: 'image'})}"
            )
        colours = () if self._source.checked else colours_of(name, self._options)
        return with_colours_as_ids(mask, colours) if colours else mask


def _each(value: _Value, change: Callable[[bytes], bytes]) -> _Value:
    if isinstance(value.data, list) and all(isinstance(item, _Value) for item in value.data):
        return value._replace(data=[_each(item, change) for item in value.data])
    return value._replace(data=change(value.data)) if isinstance(value.data, bytes) else value


def _unreadable(value: _Value, error: CorruptError) -> Unreadable:
    return Unreadable((f"{quote(value.origin)}: " if value.is_named else "") + str(error).rstrip("."))


def _scaled(data: Any, field: Field, leader: _Leader | None) -> Any:
    """Boxes or points, as their image was. They are not clipped."""
    if leader is None or leader.before == leader.after:
        return data
    down, across = np.divide(leader.after, leader.before)
    with suppress(TypeError, ValueError):
        values = np.asarray(data, np.float64)
        if field.meaning == "points" and values.shape[2:] == (3,):
            return (values * [across, down, 1]).astype(np.float32)
        if field.meaning == "boxes" and values.shape[1:] == (4,) and not box_problem(values):
            return (values * [across, down, across, down]).astype(np.float32)
    return data
