"""Subfolders as classes, with a warning for each layout in which they probably are not."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.splits import are_splits
from shardfmt.errors import listing, quote
from shardfmt.options import is_in_command, option
from shardfmt.storage.location import Location
from shardfmt.write.labels import natural

_IMAGES = re.compile(r"(jpeg)?(images?|imgs?)", re.IGNORECASE)
_MASKS = re.compile(r"masks?|labels?|annotations?|segmentation\w*", re.IGNORECASE)


@dataclass
class ClassFolders:
    """What one split's folder holds."""

    where: Location
    classes: dict[str, set[str]] = field(default_factory=dict)  # The subfolders of each that have media; "" is itself.
    empty: set[str] = field(default_factory=set)  # Folders with no media.
    has_text_labels: bool = False  # There are files such as labels/a.txt.


def class_names(splits: Mapping[str, ClassFolders], options: PackSettings) -> dict[str, list[str]]:
    """The class list of each split: one that they share, or none."""
    found = {split: set(folders.classes) for split, folders in splits.items()}
    train = next((split for split in splits if split.lower().startswith("train")), next(iter(splits)))
    is_used = options.wants("label")
    for split, folders in splits.items():
        if len(found[split]) == 1 and len(found[train]) > 1 and not found[split] & found[train]:
            options.note(
                f"{folders.where}: there are no class folders here, only {listing(found[split])}, so this split has no "
                f"label. If a table has its labels, pack that with {option('types', {'NAME': 'image'})}."
            )
            found[split] = set()
        elif not found[split] and found[train]:
            options.note(f"{folders.where}: there are no class folders here, so it has no label", logging.INFO)
        elif is_used and (problem := _problem(folders, is_alone=len(set().union(*found.values())) == 1)):
            options.note(f"{folders.where}: {problem}")
    every = sorted(set().union(*found.values()), key=natural)
    for split, names in found.items():
        if is_used and names and (absent := [name for name in every if name not in names]):
            options.note(
                f"{splits[split].where}: the splits' classes differ, and this one has no {listing(absent, 5)}. All "
                "splits share one list with every name. If two names mean one class, rename the folder."
            )
    return {split: every if names else [] for split, names in found.items()}


def _problem(folders: ClassFolders, is_alone: bool) -> str | None:
    classes = folders.classes
    without_label = option("fields", "image,path" if is_in_command() else ["image", "path"])
    if "images" in classes and folders.has_text_labels:
        return (
            'this is YOLO\'s layout. The boxes in "labels" are not read, and "images" became a class. '
            f"To pack only the images, name {quote(folders.where / 'images')}."
        )
    images, masks = (next(filter(pattern.fullmatch, classes), None) for pattern in (_IMAGES, _MASKS))
    if images and masks:
        return (
            f"{listing([images, masks])} became classes. To pair each image with its mask, pack "
            f"{quote(f'image={folders.where / images}')} and {quote(f'mask={folders.where / masks}')} "
            f"with {option('types', {'mask': 'mask'})}."
        )
    nested = [name for name, inside in classes.items() if "" not in inside]
    layouts = {frozenset(inside) for inside in classes.values()}
    are_all_nested = nested and len(nested) == len(classes) and (len(layouts) > 1 or is_alone)
    if are_all_nested or any(len(classes[name]) > 1 for name in nested):  # Not n01/images and n02/images.
        return (
            f"{listing(sorted(nested), 3)} became classes, but hold only folders. If the classes are those inside, "
            f"pack {quote(folders.where / min(nested))} and the others each alone."
        )
    if are_splits(classes):
        return f"the classes {listing(sorted(classes), 4)} look like splits. If they are, pack each alone."
    if is_alone and classes:
        return f"{listing(classes)} is the only class. If it is not a class, name that folder, or pass {without_label}."
    if folders.empty and classes:
        return (
            f"{listing(sorted(folders.empty), 3)}: a folder with no image is not a class, so the classes after it have "
            f"lower numbers. To fix the numbers, pass {option('classes_from' if is_in_command() else 'classes')}."
        )
    return None
