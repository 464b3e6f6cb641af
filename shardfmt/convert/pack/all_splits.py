"""Packing the splits of one input together: they share their classes and types, and are committed at the end."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from shardfmt.arguments import option
from shardfmt.convert.pack.packer import Packer
from shardfmt.convert.pack.survey import Survey
from shardfmt.convert.settings import PackSettings
from shardfmt.errors import ConflictError, StorageError, listing
from shardfmt.format.field import Field
from shardfmt.write.siblings import ClassLists, classes_beside
from shardfmt.write.writer import finish_shards


def write_splits(packers: Sequence[Packer], options: PackSettings) -> None:
    """Write the splits of one input, with one class list for each label. None is committed until all are written.

    The training split is read first. The others take its types where their cells allow that.
    """
    if options.transform and packers:  # The transform gets labels as numbers, so those must agree already.
        _share_classes(packers, _surveys(packers, Packer.survey_input))
    try:
        with ExitStack() as commit_on_exit:  # Leaving this block commits each writer, the last one first.
            _write_all(packers, options, commit_on_exit)
    except (StorageError, ConflictError) as error:
        committed = [packer.folder.name for packer in packers if packer.is_committed]
        if not committed:
            raise
        advice = f"Pack again with {option('overwrite', True)}."
        if options.append:
            advice = "Append the other splits alone."
        raise type(error)(f"{error} These splits were committed before that: {listing(committed)}. {advice}") from error


def schemas(packers: Sequence[Packer], options: PackSettings) -> list[dict[str, Field]]:
    """Those that `write_splits` would write."""
    if options.transform:
        _surveys(packers, Packer.survey_input)
    return list(map(Packer.schema, packers, _surveys(packers, Packer.survey_all)))


def _training_first(packers: Sequence[Packer]) -> list[Packer]:
    return sorted(packers, key=lambda packer: not packer.is_for_training)


def _surveys(packers: Sequence[Packer], read: Callable[[Packer], Survey]) -> list[Survey]:
    """A survey of each whole split, in the order of `packers`."""
    surveys = {packer: read(packer) for packer in _training_first(packers)}
    first, *others = surveys.values()
    for survey in others:
        survey.follow(first)
    return [surveys[packer] for packer in packers]


def _write_all(packers: Sequence[Packer], options: PackSettings, commit_on_exit: ExitStack) -> None:
    writers = []
    waiting: dict[Packer, Survey] = {}
    for packer in _training_first(packers):
        survey = packer.survey(commit_on_exit)
        # A transform's workers end with its last batch, so two splits never have theirs at once.
        if len(packers) > 1 and (survey.collects_names() or not options.transform):
            waiting[packer] = survey
        else:
            _share_classes(packers, [survey])
            writers.append(packer.write(survey, commit_on_exit, is_alone=len(packers) == 1))
    _share_classes(packers, [waiting[packer] for packer in packers if packer in waiting])
    first = next(iter(waiting.values()), None)
    for packer, survey in waiting.items():
        if first and survey is not first:
            survey.follow(first)
        writers.append(packer.write(survey, commit_on_exit, is_alone=False))
    for writer in writers:  # A last shard can take long, so that must not come between two commits.
        finish_shards(writer)


def _share_classes(packers: Sequence[Packer], surveys: Sequence[Survey]) -> None:
    if any(survey.has_named_labels() for survey in surveys):
        stored: ClassLists = {}
        for packer in packers:
            for name, names in packer.stored_classes.items():
                stored[name] = max(stored.get(name, ()), names, key=len)
        folders = [packer.folder for packer in packers]
        is_partial = any(packer.is_part for packer in packers)
        beside = classes_beside(folders[0], stored, Survey.class_names(surveys), folders, is_partial)
        Survey.share_classes(surveys, beside)
