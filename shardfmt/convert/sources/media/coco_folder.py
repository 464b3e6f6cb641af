"""A whole folder in COCO's layout: the annotation files of each split, and the folders of their images."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace

from shardfmt.arguments import option
from shardfmt.convert.input_files import contents, exists, is_clutter, relative_name, walk
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.media import coco
from shardfmt.convert.sources.media.annotations import AnnotatedImage, annotated_source
from shardfmt.convert.sources.media.image_folder import kind_by_name
from shardfmt.convert.sources.source import Source
from shardfmt.convert.sources.splits import split_in
from shardfmt.errors import InputError, listing, quote
from shardfmt.read.annotation_facts import joined_category_ids
from shardfmt.storage.location import Location

_HOLDERS = ("annotations", "annotation", "labels")  # Folders that may have the JSON files, beside those of splits.
_IMAGE_HOLDERS = ("images", "data")
_OTHER_TASKS = re.compile(r"stuff_|panoptic_|image_info_")
_ADDITIONS = re.compile(r"keypoints|captions")  # Such files add to the one with the instances, if there is one.
_MOST_LOOKED_AT = 30  # JSON files in one folder. More are a file for each image.


def find_annotations(top: Location) -> list[Location]:
    inner = [name for name in _folders_in(top) if name.lower() in _HOLDERS or split_in(name)]
    found: list[Location] = []
    for folder in (top, *(top / name for name in inner)):
        names = [name for name in contents(folder) if name.lower().endswith(".json") and not is_clutter(name)]
        if len(names) <= _MOST_LOOKED_AT:
            found += filter(coco.looks_like_coco, (folder / name for name in sorted(names)))
    return found


def read(top: Location, paths: list[Location], options: PackSettings) -> dict[str, Source]:
    """A source for each split, or none if `paths` are not COCO after all, or their images are not here."""
    skipped = [path for path in paths if _OTHER_TASKS.match(path.name)]
    by_split: dict[str, list[Location]] = {}
    for path in sorted(
        set(paths) - set(skipped),
        key=lambda path: (bool(_ADDITIONS.search(path.name)), "caption" in path.name, str(path)),
    ):
        by_split.setdefault(split_in(relative_name(path, top)), []).append(path)
    if "" in by_split and len(by_split) > 1:
        skipped += by_split.pop("")

    sources: dict[str, Source] = {}
    used = set()
    for split, (first, *others) in sorted(by_split.items(), key=lambda item: not item[0].startswith("train")):
        if not all(_ADDITIONS.search(path.name) for path in others):
            raise InputError(
                f"{top}: {listing([path.name for path in (first, *others)])} are for the same split. Pack one of them, "
                f"with the folder of its images as {option('root')}."
            )
        annotations = coco.read_annotations(first, options)
        if annotations is None or (folder := _image_folder(top, annotations, split, options)) is None:
            if sources:
                raise InputError(f"{first}: its images are not in {quote(top)}. Pack it alone, with {option('root')}.")
            return {}
        annotations.folder = folder
        used.add(str(folder))
        for path in others:
            if coco.read_annotations(path, options, adds_to=annotations) is None:
                skipped.append(path)
        sources[split] = replace(coco.source_of([annotations]), files=[first, *others].copy)
    every_metadata = [source.metadata for source in sources.values()]
    for source in sources.values():  # The splits get one list of classes.
        if "label" in source.types:
            source.metadata = {**source.metadata, **joined_category_ids([*every_metadata, source.metadata])}
    if skipped:
        options.note(f"{top}: skipped {listing([path.name for path in skipped], 3)}, which no split's records need")
    if "" not in sources:
        sources |= dict(_unannotated_splits(top, set(sources), used, options))
    return sources


def _folders_in(folder: Location) -> list[str]:
    return sorted(name for name, is_folder in contents(folder).items() if is_folder and not is_clutter(name))


def _split_folders(top: Location) -> list[Location]:
    holders = [top, *(top / name for name in _folders_in(top) if name.lower() in _IMAGE_HOLDERS)]
    return [holder / name for holder in holders for name in _folders_in(holder) if split_in(name)]


def _image_folder(top: Location, annotations: coco.Annotations, split: str, options: PackSettings) -> Location | None:
    """The first likely folder that has one of the first images. Those of its own split come first."""
    if options.root_folder is not None:
        return options.root_folder
    own = [folder for folder in _split_folders(top) if split and split_in(folder.name) == split]
    own.sort(key=lambda folder: folder.name not in annotations.path.name)
    likely = [*own, annotations.path.parent, top]
    likely += [folder / name for folder in likely for name in _IMAGE_HOLDERS]
    likely += [top / name for name in _folders_in(top) if not split_in(name)]
    names = [image.name.replace("\\", "/") for image in annotations.images.values()][:20]
    names = [name for name in names if not posixpath.isabs(name) and ":" not in name and ".." not in name]
    return next((folder for folder in likely if any(exists(folder / name) for name in names)), None)


def _unannotated_splits(
    top: Location, splits: set[str], used: set[str], options: PackSettings
) -> Iterator[tuple[str, Source]]:
    """Such as COCO's test images. They have no boxes, rather than none."""
    for folder in _split_folders(top):
        split = split_in(folder.name)
        if split in splits or str(folder) in used:
            continue
        paths = [path for path in walk(folder) if kind_by_name(path.name) == "image"]
        if paths and not options.named():
            splits.add(split)
            options.note(f"{folder}: no file has its annotations, so the split {quote(split)} has only images")
            images = [AnnotatedImage(relative_name(path, folder), folder, folder, dict) for path in paths]
            yield split, annotated_source(images, {}, [], files=paths.copy)
        elif paths:
            options.note(f"{folder}: skipped, because no file has its annotations")
