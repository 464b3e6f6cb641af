"""Folders whose layout says what the targets of their images are: YOLO, COCO, Pascal VOC, and images beside masks."""

from itertools import islice

from shardfmt.convert.input_files import contents, is_clutter, walk
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.media import coco_folder, paired, voc, yolo
from shardfmt.convert.sources.media.image_folder import kind_by_name
from shardfmt.convert.sources.source import Source
from shardfmt.convert.sources.splits import split_folders
from shardfmt.errors import listing
from shardfmt.storage.location import Location

# The field that a folder of each name holds.
_FIELDS = {
    **dict.fromkeys(["images", "image", "imgs", "img", "img_dir", "jpegimages", "rgb"], "image"),
    **dict.fromkeys(["masks", "mask", "segmentations", "segmentationclass", "ann_dir"], "mask"),
    **dict.fromkeys(["labels", "annotations", "gt"], "mask"),
    **dict.fromkeys(["depth", "depths"], "depth"),
}


def read_layout(top: Location, options: PackSettings) -> dict[str, Source]:
    """A source for each split. There is none if the folder has no such layout, or only its files are asked for."""
    if options.format or options.per_file or (options.fields and set(options.fields) <= {"image", "path"}):
        return {}
    if description := yolo.find_description(_only_folder_in(top) or top):
        return yolo.read(description, options)
    if paths := coco_folder.find_annotations(top):
        return coco_folder.read(top, paths, options)
    are_classes = options.declared("label") is not None
    return voc.read(top, options) or ({} if are_classes else _paired(top, options))


def _only_folder_in(top: Location) -> Location | None:
    """As an archive leaves one, when it is unpacked into a folder of its own."""
    entries = {name: is_folder for name, is_folder in contents(top).items() if not is_clutter(name)}
    return top / next(iter(entries)) if list(entries.values()) == [True] else None


def _paired(top: Location, options: PackSettings) -> dict[str, Source]:
    named = _fields_in(top)
    if named:
        _note_others(top, named, options)
        return paired.read(named, False, options)
    inner = [name for name, is_folder in contents(top).items() if is_folder and not is_clutter(name)]
    if not inner or not all(_fields_in(top / name) for name in inner):
        return {}
    if len(inner) == 1:
        return _paired(top / inner[0], options)
    sources = {}
    for split, folder in split_folders(top).items():
        (sources[split],) = _paired(folder, options).values()
    return sources


def _fields_in(folder: Location) -> paired.Named:
    """The folder of images and those of their targets, if there are both, and only one for each field."""
    known = [name for name, is_folder in contents(folder).items() if is_folder and name.lower() in _FIELDS]
    if len(known) < 2:
        return []
    named = sorted(
        ((_FIELDS[name.lower()], folder / name) for name in known if _has_pictures(folder / name)), key=_place
    )
    fields = [name for name, _ in named]
    return list(named) if len(set(fields)) == len(fields) > 1 and "image" in fields else []


def _place(pair: tuple[str, Location]) -> int:
    return list(_FIELDS.values()).index(pair[0])


def _has_pictures(folder: Location) -> bool:
    return any(kind_by_name(path.name) == "image" or path.name.endswith(".npy") for path in islice(walk(folder), 20))


def _note_others(folder: Location, named: paired.Named, options: PackSettings) -> None:
    others = sorted(set(contents(folder)) - {path.name for _, path in named})
    if others := [name for name in others if not is_clutter(name)]:
        options.note(f"{folder}: skipped {len(others):,} beside the paired folders: {listing(others, 3)}")
