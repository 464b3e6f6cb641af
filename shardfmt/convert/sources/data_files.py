"""Which files of a folder are data. Each file that is left out is counted in a note."""

import logging
import os
import re

from shardfmt.arguments import option
from shardfmt.convert.input_files import suffix, walk
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.splits import manifest, note_clutter
from shardfmt.errors import InputError, listing, quote
from shardfmt.storage.location import Location

_NEVER_DATA = re.compile(
    r"(readme|licen[cs]e)(\.(txt|md|rst))?|(dataset_(infos?|dict)|state|features|schema)\.json|_\w*metadata", re.I
)
_SELDOM_DATA = re.compile(r"(readme|licen[cs]e).*|dataset_\w+\.json", re.I)


def is_description(name: str) -> bool:
    return bool(_NEVER_DATA.fullmatch(name))


def data_files(folder: Location, options: PackSettings) -> list[Location]:
    clutter: list[str] = []
    paths = list(walk(folder, clutter))
    note_clutter(folder, clutter, options)
    for state in [path for path in paths if path.name == "state.json"]:
        paths = _as_listed(state, paths, options)
    return without_descriptions(paths, folder, options)


def _as_listed(state: Location, paths: list[Location], options: PackSettings) -> list[Location]:
    """Hugging Face's `state.json` lists its folder's data files. The others are caches."""
    names = manifest(state, "_data_files")
    if not names:
        return paths
    beside = {path.name: path for path in paths if os.path.dirname(path) == os.path.dirname(state)}
    if absent := [name for name in names if name not in beside]:
        raise InputError(f"{state}: it lists {quote(absent[0])}, which is not there.")
    others = [name for name in beside if name not in names and not _NEVER_DATA.fullmatch(name)]
    if others:
        options.note(
            f"{state}: skipped {len(others):,} files that it does not list: {listing(others, 3)}", logging.INFO
        )
    skipped = {beside[name] for name in others}
    return [path for path in paths if path not in skipped]


def without_descriptions(paths: list[Location], where: object, options: PackSettings) -> list[Location]:
    """Leave out READMEs and the like. `license_plates.csv` is data, unless the others are of another format."""
    kinds = {
        suffix(path) for path in paths if not (_SELDOM_DATA.fullmatch(path.name) or _NEVER_DATA.fullmatch(path.name))
    }

    def describes(path: Location) -> bool:
        is_odd = suffix(path) not in kinds if kinds else suffix(path) in ("", ".md", ".rst")
        return bool(_NEVER_DATA.fullmatch(path.name) or (is_odd and _SELDOM_DATA.fullmatch(path.name)))

    if skipped := [path.name for path in paths if describes(path)]:
        options.note(f"{where}: skipped {len(skipped):,} files that describe data: {listing(skipped, 3)}", logging.INFO)
    return [path for path in paths if not describes(path)]


def check_same_columns(
    path: Location, names: list[str], first: Location, first_names: list[str], options: PackSettings
) -> None:
    """Refuse a column that only some files have, unless it is left out or may be missing."""
    for name in sorted(filter(options.wants, set(names) ^ set(first_names))):
        declared = options.declared(name)
        if not (declared and declared.nullable):
            raise InputError(
                f"{path}: only one of this file and {quote(first)} has the column {quote(name)}. Choose the columns "
                f"that they share with {option('fields')}, or let it be missing, as in "
                f"{option('types', {name: 'str?'})}."
            )
