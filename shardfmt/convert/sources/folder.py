"""Which files of a folder are data. Each file that is left out is counted in a note."""

import logging
import os
import re

from shardfmt.convert.files import suffix, walk
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.splits import manifest, note_clutter
from shardfmt.errors import InputError, listing, quote
from shardfmt.options import option
from shardfmt.storage.location import Location

_NEVER_DATA = re.compile(
    r"(readme|licen[cs]e)(\.(txt|md|rst))?|(dataset_(infos?|dict)|state|features|schema)\.json|_\w*metadata", re.I
)
_SELDOM_DATA = re.compile(r"(readme|licen[cs]e).*|dataset_\w+\.json", re.I)


def data_files(folder: Location, options: PackSettings) -> list[Location]:
    clutter: list[str] = []
    paths = list(walk(folder, clutter))
    if clutter:
        note_clutter(folder, clutter, options)
    for state in [path for path in paths if path.name == "state.json"]:
        paths = _as_listed(state, paths, options)
    return without_descriptions(paths, folder, options)


def _as_listed(state: Location, paths: list[Location], options: PackSettings) -> list[Location]:
    """Hugging Face's `state.json` lists its folder's data files. The others are caches."""
    if not (names := manifest(state, "_data_files")):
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


def note_if_classes(folder: Location, paths: list[Location], kind: str, options: PackSettings) -> None:
    """Warn if the subfolders may be classes. Dates, numbered parts and Hive's `key=value` are not."""
    names = dict.fromkeys(os.path.dirname(path)[len(os.path.join(folder, "")) :] for path in paths)
    parts = [set(name.split(os.sep)) for name in names]
    differing = set.union(*parts) - set.intersection(*parts)
    if differing and not any(re.search("=" if kind == "text" else r"[=\d]", name) for name in differing):
        options.note(
            f"{folder}: the names of the folders {listing(filter(None, names), 3)} are not kept. If they are classes, "
            f"list each file and its class in a table, and pack that with {option('types', {'file': 'bytes'})} "
            f"and {option('root')}."
        )


def note_other_columns(
    path: Location, names: list[str], first: Location, first_names: list[str], options: PackSettings
) -> None:
    if odd := sorted(filter(options.wants, set(names) ^ set(first_names))):
        options.note(
            f"{path}: only one of this file and {quote(first)} has {listing(odd, 3)}. Their rows follow one another, "
            f"with missing values there. To keep only the columns that they share, pass {option('fields')}.",
            about="columns",
        )
