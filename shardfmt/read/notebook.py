"""A data set for a person to look at: an HTML table, and a contact sheet."""

import base64
import html
import io

from PIL import Image

from shardfmt.errors import CorruptError, Error, printable
from shardfmt.media.sheet import draw_sheet, sheet_fields, thumbnail
from shardfmt.read.brief import brief
from shardfmt.read.reader import Reader

_RECORDS = 5
_FIELDS = 40
_THUMBNAIL = 96
_CELL = "padding:4px 10px;text-align:left;vertical-align:top;max-width:24em;overflow-wrap:break-word"


def table(reader: Reader) -> str:
    """The schema and the first records. Every name and value is escaped."""
    names = reader.names[:_FIELDS]
    size = len(reader.view)
    rows = [["", *(f"<b>{_text(name)}</b><br><code>{_text(reader.schema[name])}</code>" for name in names)]]
    rows += [[str(number), *(_cell(reader, number, name) for name in names)] for number in range(min(size, _RECORDS))]
    cells = ("".join(f'<td style="{_CELL}">{cell}</td>' for cell in row) for row in rows)
    body = "".join(f'<tr style="border-bottom:1px solid #8884">{row}</tr>' for row in cells)
    more = f", of which the first {_FIELDS} are shown" * (len(reader.names) > _FIELDS)
    title = f"<b>Dataset</b> {_text(repr(reader.view)[:200])}: {size:,} records, {len(reader.names):,} fields{more}"
    # Jupyter would read the text between two dollar signs as mathematics.
    style = 'class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto"'
    return f'<div {style}><p>{title}</p><table style="border-collapse:collapse">{body}</table></div>'


def _text(value: object) -> str:
    return html.escape(printable(str(value)))


def _cell(reader: Reader, number: int, name: str) -> str:
    field = reader.schema[name]
    try:
        value = reader.view.record(number, [name], reader.verify)[name]
        if value is None or (image := thumbnail(value, field, _THUMBNAIL)) is None:
            return _text(brief(value, field, reader.classes.get(name, ())))
    except Error as error:
        return f"<i>{_text(error.__context__ or error)}</i>"
    file = io.BytesIO()
    image.save(file, "PNG")
    return f'<img alt="{_text(name)}" src="data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}">'


def sheet(reader: Reader, count: int, image: str | None, label: str | None, size: int) -> Image.Image:
    """Of `count` records, evenly spaced."""
    names = sheet_fields(reader.schema, image, label)
    count = min(count, len(reader.view))
    numbers = (place * len(reader.view) // count for place in range(count))
    records = [(number, reader.view.record(number, names, reader.verify)) for number in numbers]
    try:
        return draw_sheet(records, reader.schema, reader.classes, image=image, label=label, size=size)
    except CorruptError as error:
        raise CorruptError(f"{reader.view!r}: {error}") from None
