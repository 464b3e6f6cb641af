"""Subfolders as classes, and the layouts in which they probably are not."""

import re
from collections.abc import Iterable, Mapping

from shardfmt.arguments import option
from shardfmt.convert.input_files import contents, file_text, is_clutter
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.splits import lookalike_splits
from shardfmt.errors import InputError, listing, quote
from shardfmt.storage.location import Location
from shardfmt.write.renumber import natural

_MEDIA = re.compile(r"(jpeg)?(images?|imgs?)|clips|wavs?|audios?", re.IGNORECASE)
_MASKS = re.compile(r"masks?|labels?|annotations?|segmentation\w*", re.IGNORECASE)


class ClassFolders:
    """The folders of one split. `files` has the names of its files by the folder that they are relative to."""

    def __init__(self, files: Mapping[Location, list[str]]) -> None:
        self.where = next(iter(files))
        self._depth = _wrappers(files)
        self.classes: dict[str, set[str]] = {}  # The subfolders of each that have files; "" is itself.
        self.loose: Location | None = None  # A file that is in no class's folder.
        for root, names in files.items():
            for name in names:
                folders = name.split("/")[self._depth : -1]
                if folders:
                    self.classes.setdefault(file_text(folders[0]), set()).update(folders[1:2] or [""])
                else:
                    self.loose = root / name
        if len(self.classes) == 1 and _MEDIA.fullmatch(next(iter(self.classes))):
            self.classes = {}
        # An empty folder is a class too, or the classes after it would have other numbers than in a full copy.
        self.empty: set[str] = set()
        for root, names in files.items():
            if self.classes and names:
                self.empty.update(_empty_folders(root, names[0].split("/")[: self._depth]))

    def label(self, name: str) -> str | None:
        folders = name.split("/")[self._depth : -1]
        return file_text(folders[0]) if folders else None

    def check(self, options: PackSettings) -> None:
        """Refuse files outside the classes, and folders that are probably no classes unless `label` is declared."""
        if not options.wants("label"):
            return
        declared = options.declared("label")
        problem = None if declared else self._problem()
        if problem:
            as_classes = option("types", {"label": "label"})
            raise InputError(f"{self.where}: {problem} If these folders are the classes, pass {as_classes}.")
        if self.loose and options.on_error == "raise" and not (declared and declared.nullable):
            raise InputError(
                f"{quote(self.loose)} is in no class's folder, though other files are. "
                f"Move it, or pass {option('types', {'label': 'label?'})} or {option('on_error', 'skip')}."
            )

    def _problem(self) -> str | None:
        images = next(filter(_MEDIA.fullmatch, self.classes), None)
        masks = next(filter(_MASKS.fullmatch, self.classes), None)
        if images and masks:
            return (
                f"{listing([images, masks])} look like images and their masks. To pair them, pack "
                f"{quote(f'image={self.where / images}')} and {quote(f'mask={self.where / masks}')} "
                f"with {option('types', {'mask': 'mask'})}."
            )
        splits = lookalike_splits(self.classes)
        if splits:
            return f"{listing(sorted(splits), 4)} look like splits. If they are, pack each alone."
        nested = sorted(name for name, inside in self.classes.items() if "" not in inside)
        layouts = {frozenset(inside) for inside in self.classes.values()}
        are_all_nested = len(nested) == len(self.classes) and len(layouts) > 1  # Not n01/images and n02/images.
        if are_all_nested or any(len(self.classes[name]) > 1 for name in nested):
            return f"{listing(nested, 3)} hold only folders. If the classes are the inner ones, pack each alone."
        return None


def _wrappers(files: Mapping[Location, list[str]]) -> int:
    """How many levels of folders wrap all the class folders, as in photos/2024/cat and photos/2024/dog."""
    folders = [folder.split("/") for folder in {name.rpartition("/")[0] for names in files.values() for name in names}]
    for depth, level in enumerate(zip(*folders, strict=False)):
        if len(set(level)) > 1:
            return depth
    return 0


def _empty_folders(root: Location, wrappers: list[str]) -> Iterable[str]:
    for wrapper in wrappers:
        root = root / wrapper
    for name, is_folder in contents(root).items():
        if is_folder and not is_clutter(name) and all(map(is_clutter, contents(root / name))):
            yield file_text(name)


def class_names(splits: Mapping[str, ClassFolders], options: PackSettings) -> dict[str, list[str]]:
    """The class list of each split: one that they share, or none."""
    found = {split: set(folders.classes) for split, folders in splits.items()}
    train = next((split for split in splits if split.lower().startswith("train")), next(iter(splits)))
    for split, folders in splits.items():
        if len(found[split]) == 1 and len(found[train]) > 1 and not found[split] & found[train]:
            found[split] = set()  # Such as test/unknown/, which only holds the files.
        if found[split]:
            folders.check(options)
            found[split] |= folders.empty
    spellings = {name.casefold(): name for name in found[train]}
    for split, names in found.items():
        respelled = sorted(name for name in names - found[train] if name.casefold() in spellings)
        if respelled and options.wants("label") and not options.declared("label"):
            name = respelled[0]
            raise InputError(
                f"{splits[split].where}: the class {quote(name)} is {quote(spellings[name.casefold()])} in "
                f"{quote(train)}. Rename the folder, or pass {option('types', {'label': 'label'})} if they differ."
            )
    every = sorted(set().union(*found.values()), key=natural)
    return {split: every if names else [] for split, names in found.items()}
