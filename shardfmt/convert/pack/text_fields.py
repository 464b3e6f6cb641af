"""Which fields of an input are tokenized, and into which: a text, a pair of texts, or the fields of a chat."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from shardfmt.arguments import option
from shardfmt.convert.pack.chats import SIDES, Layout, is_message_list, layout_of, without_nulls
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.source import Chunk, Source
from shardfmt.convert.sources.tables.arrow_column import ArrowColumn
from shardfmt.errors import UsageError, listing, quote
from shardfmt.format.field import Field

INPUT_IDS = "input_ids"

_IDENTIFIER = re.compile(r"(^|[_.])(u?u?id|key|url|path|file_?name)_*$", re.IGNORECASE)


class TextFields(NamedTuple):
    """`inputs` are one text, a pair, or with `layout` a chat's fields. They go by their names after `rename`."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    layout: Layout | None = None


def with_chat_names(first: Chunk | None, options: PackSettings) -> PackSettings:
    """Renames headers such as "Instruction", if in lower case they are the fields of a chat."""
    if first is None or options.text:
        return options
    names = list(dict.fromkeys(_field_of(name, options) for name in first.columns))
    lowered = [name.lower() for name in names]
    given = options.rename.values()
    renames = {name: name.lower() for name in names if name not in (name.lower(), *given)}
    renames = {old: new for old, new in renames.items() if lowered.count(new) == 1}
    layout = _layout(first, options) or layout_of([renames.get(name, name) for name in names])
    if layout is None:
        return options
    renames = {old: new for old, new in renames.items() if new in layout.fields}
    renamed = dataclasses.replace(options, rename={**options.rename, **renames})
    return renamed if _has_chats(first, layout, renamed) else options


def text_fields(source: Source, first: Chunk | None, options: PackSettings) -> list[TextFields]:
    if first is None:
        return [TextFields(("text",), (INPUT_IDS,))]
    if options.text:
        chosen = [_named(text, first, options) for text in options.text]
    else:
        chosen = [_recognised(source, first, options)]
    outputs = [name for each in chosen for name in each.outputs]
    for name in outputs:
        if outputs.count(name) > 1:
            raise UsageError(
                f"{option('text')} makes the field {quote(name)} twice. For a pair, write {option('text', 'A,B')}. "
                f"To tokenize a second field alone, name its result, as in {option('text', 'labels=B')}."
            )
        is_kept = name in first.columns and not any(is_input(name, each, options) for each in chosen)
        if is_kept and not options.fields:
            raise UsageError(f"The input has a field {quote(name)} already. Leave it out with {option('fields')}.")
    if options.chat_template is not None and not any(each.layout for each in chosen):
        raise UsageError(
            f"{first.where(0)}: {option('chat_template')} is for chats, but {listing(chosen[0].inputs)} would be "
            f"tokenized as plain text. Name a field of messages with {option('text')}."
        )
    return chosen


def is_input(column: str, fields: TextFields, options: PackSettings) -> bool:
    name = _field_of(column, options) if fields.layout else options.rename.get(column, column)
    return name in fields.inputs


def _field_of(column: str, options: PackSettings) -> str:
    """Readers split objects into columns with dotted names."""
    name = column if column in options.rename else column.partition(".")[0]
    return options.rename.get(name, name)


def input_values(chunk: Chunk, fields: TextFields, options: PackSettings) -> list[Any]:
    """For each record its text, its pair, or a dict of its chat's fields."""
    if fields.layout:
        columns = [_nested_values(chunk, name, options) for name in fields.inputs]
        return [dict(zip(fields.inputs, values, strict=True)) for values in zip(*columns, strict=True)]
    renamed = {options.rename.get(name, name): column for name, column in chunk.columns.items()}
    missing = [None] * chunk.length
    columns = [list(renamed[name].values(Field("str"))) if name in renamed else missing for name in fields.inputs]
    return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))


def _nested_values(chunk: Chunk, name: str, options: PackSettings) -> list[Any]:
    """The values of a field, put together again if its reader has split them."""
    values: list[Any] = [None] * chunk.length
    for column_name, column in chunk.columns.items():
        if _field_of(column_name, options) != name:
            continue
        keys = [] if column_name in options.rename else column_name.split(".")[1:]
        is_arrow = isinstance(getattr(column, "column", column), ArrowColumn)  # It may be a part of one.
        for row, value in enumerate(column.values(Field("str"))):
            if value is None or value is np.ma.masked:
                continue
            if is_arrow or isinstance(value, np.ndarray):
                value = without_nulls(value)
            values[row] = _with_member(values[row], keys, value) if keys else value
    return values


def _with_member(whole: Any, keys: Sequence[str], member: Any) -> Any:
    """A list has that member of each of a list of objects."""
    if isinstance(member, list) and not isinstance(whole, dict):
        objects = whole if isinstance(whole, list) and len(whole) == len(member) else [{} for _ in member]
        for each, item in zip(objects, member, strict=True):
            _put(each, keys, item)
        return objects
    whole = whole if isinstance(whole, dict) else {}
    _put(whole, keys, member)
    return whole


def _put(target: dict[str, Any], keys: Sequence[str], value: Any) -> None:
    if value is not None:
        for key in keys[:-1]:
            target = target.setdefault(key, {})
        target[keys[-1]] = value


def _named(text: str, first: Chunk, options: PackSettings) -> TextFields:
    """`text` is FIELD or FIELD,FIELD, perhaps after NAME=."""
    known = [options.rename.get(name, name) for name in first.columns]
    output = INPUT_IDS
    names = [text]
    if options.rename.get(text, text) not in known:
        before, equals, after = text.partition("=")
        output = before.strip() if equals else INPUT_IDS
        names = [name.strip() for name in (after if equals else before).split(",")]
    if len(names) > 2 or not all([output, *names]):
        raise UsageError(f"{option('text')} takes FIELD, FIELD,FIELD or NAME=FIELD, found {quote(text)}.")
    names = [options.rename.get(name, name) for name in names]
    if len(names) == 1 and _holds_chats(first, names[0], options):
        return _chat_fields(Layout(None, (names[0],)), [output], options)
    for name in names:
        if name not in known:
            raise UsageError(
                f"{first.where(0)}: {option('text')} names {quote(name)}, but the fields are {listing(known)}."
            )
    outputs = (output, _beside(output, "token_type_ids")) if len(names) == 2 else (output,)
    return TextFields(tuple(names), outputs)


def _beside(tokens: str, name: str) -> str:
    """The name of a field with a value for each token, as "chosen_loss_mask" for "chosen_input_ids"."""
    return tokens.removesuffix(INPUT_IDS) + name if tokens.endswith(INPUT_IDS) else f"{tokens}_{name}"


def _chat_fields(layout: Layout, tokens: Sequence[str], options: PackSettings) -> TextFields:
    """If `fields` names the chat, it also says whether those beside it count."""
    kept = [options.rename.get(name, name) for name in options.fields or ()]
    is_chosen = all(name in kept for name in layout.main_fields)
    inputs = tuple(dict.fromkeys(name for name in layout.fields if name in kept or not is_chosen))
    return TextFields(inputs, tuple(name for each in tokens for name in (each, _beside(each, "loss_mask"))), layout)


def _fields_of_layout(layout: Layout, options: PackSettings) -> TextFields:
    tokens = [f"{side}_{INPUT_IDS}" for side in SIDES] if layout.answers == SIDES else [INPUT_IDS]
    return _chat_fields(layout, tokens, options)


def _means_chat_and_not_text(first: Chunk, layout: Layout, options: PackSettings) -> bool:
    """For records with both. The text is often the chat as rendered, but tokenizing it would train on the prompt."""
    if "text" in options.rename.values() or not _has_chats(first, layout, options):
        return False
    kept = [_field_of(name, options) for name in options.fields or ()]
    is_chat_named = options.chat_template is not None or any(name in kept for name in layout.main_fields)
    if is_chat_named != ("text" in kept):
        return is_chat_named
    raise UsageError(
        f'{first.where(0)}: there is a field "text", and a chat in {listing(layout.main_fields)}. To learn only the '
        f"chat's answers, pass {option('rename', {'text': 'rendered'})}. To learn all of the text, with no loss mask, "
        f"pass {option('text', 'text')}."
    )


def _has_chats(first: Chunk, layout: Layout, options: PackSettings) -> bool:
    """Fields with a chat's names may also hold ids, counts or votes."""
    if any(_holds_chats(first, name, options) for name in layout.main_fields):
        return True
    if layout.prompt is None:
        return False
    worded = layout.main_fields if layout.answers == SIDES else [layout.prompt]
    return all(any(isinstance(value, str) for value in _nested_values(first, name, options)) for name in worded)


def _layout(first: Chunk, options: PackSettings) -> Layout | None:
    """That of the fields that `fields` names. If it names no part of a chat, that of all."""
    kept = [_field_of(name, options) for name in options.fields or ()]
    layout = layout_of([_field_of(name, options) for name in first.columns])
    if layout and any(name in kept for name in layout.main_fields):
        return layout_of(kept)
    return layout_of(kept) or layout


def _recognised(source: Source, first: Chunk, options: PackSettings) -> TextFields:
    """The field named `text`, or a chat, or else the only field that could be meant."""
    columns = first.columns
    layout = _layout(first, options)
    if any(options.rename.get(name, name) == "text" for name in columns):
        if layout and _means_chat_and_not_text(first, layout, options):
            return _fields_of_layout(layout, options)
        return TextFields(("text",), (INPUT_IDS,))
    types = {name: options.declared(name) or source.types.get(name) or c.guess().field() for name, c in columns.items()}
    # Text may also lie in a list, in bytes, or in objects.
    possible = [name for name, field in types.items() if not (field.is_array or field.meaning)]
    possible = [name for name in possible if options.wants(name)] or possible
    if len(possible) == 1:
        (name,) = possible
        is_chosen = name in (options.fields or ())
        is_text = (types[name].dtype, types[name].shape) == ("str", ()) and (is_chosen or not _IDENTIFIER.search(name))
        # A question is the only text if all the answers are numbers.
        is_question = layout and layout.answers != SIDES and layout.prompt == _field_of(name, options)
        if is_text and not is_question and not (layout and _holds_chats(first, layout.answers[0], options)):
            return TextFields((options.rename.get(name, name),), (INPUT_IDS,))
    if layout:
        return _fields_of_layout(layout, options)
    found = ", ".join(f"{quote(name)} is {types[name]}" for name in possible[:12]) or "no field holds text"
    raise UsageError(
        f'{first.where(0)}: {option("tokenizer")} needs a field "text" of plain text, or a chat, but {found}. Name '
        f"the field with {option('text')}, give a chat's fields the usual names with {option('rename')}, or make the "
        f"text with {option('transform')}."
    )


def _holds_chats(first: Chunk, name: str, options: PackSettings) -> bool:
    """Whether a field has lists of messages. One that is called "conversation" may also be a plain transcript."""
    return any(map(is_message_list, _nested_values(first, name, options)))
