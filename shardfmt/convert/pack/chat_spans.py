"""Which characters of a rendered chat are the assistant's. Each answer is proved from what the template renders.

- If the template has generation markers, they say it.
- Otherwise a turn lies between the chat before it, with the generation prompt, and the chat up to its end. Both must be
  the start of the whole.
- If the template drops the reasoning of earlier turns, what is left of one must be the end of what it was as the last.

That renders a chat twice more for each answer. So a chat of plain texts is first compared with its *outline*: the chat
of the same roles with placeholders for texts, whose spans are proved once. If the two differ in the texts alone, the
spans carry over.
"""

import functools
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from shardfmt.convert.pack.chats import ASSISTANT, BadChat, Chat, Message, text_of

_MARKER = re.compile(r"\{%([-+]?)\s*(end)?generation\s*([-+]?)%\}")
# Unicode keeps these characters for a program's own use.
_OPENS = "\ufdd0"
_CLOSES = "\ufdd1"
_OUTLINES = 1024


class TemplateProblem(BadChat):
    """Another template could take the chat."""


class Render(Protocol):
    """Raises `TemplateProblem`."""

    def __call__(
        self, messages: Sequence[Message], tools: Any = None, with_prompt: bool = False, template: str | None = None
    ) -> str: ...


class Span(NamedTuple):
    start: int
    end: int


class _Outline(NamedTuple):
    """`frames` are what lies before, between and after the texts.

    An end of a span is the number of a frame and an offset in it.
    """

    frames: list[str]
    span_ends: list[tuple[int, int]]


class _TurnForm(NamedTuple):
    """What a template puts around a last answer."""

    header: str = ""  # Before it, if the template has no generation prompt to hold that.
    closings: tuple[
        str, ...
    ] = ()  # After it, up to and with the end-of-turn token. An earlier answer may have another.
    end_token: str = ""
    trailer: str = ""  # After that token. The model never writes it.
    is_endless: bool = False  # Whether only the next turn's first token ends an answer.


def placeholder(number: int) -> str:
    return f"Placeholder{number}Text"


def probe(in_parts: bool, turns: int = 1) -> list[Message]:
    """Questions and answers, to see what a template makes of them."""
    return [
        {"role": role, "content": [{"type": "text", "text": placeholder(place)}] if in_parts else placeholder(place)}
        for place, role in enumerate(("user", ASSISTANT) * turns)
    ]


class SpanFinder:
    """`template_for` gives the template's text for a chat's tools. `added_tokens` and `eos` are the tokenizer's."""

    def __init__(
        self, render: Render, template_for: Callable[[Any], str], added_tokens: Sequence[str], eos: str | None
    ) -> None:
        self._render = render
        self._template_for = template_for
        self._form = _turn_form(render, added_tokens, eos)
        self._outline = functools.lru_cache(_OUTLINES)(self._new_outline)

    def spans(self, chat: Chat, whole: str) -> list[Span]:
        """Those of the learned messages, in `whole`, which is the rendered chat."""
        messages = chat.messages
        if self._form.is_endless and not _MARKER.search(self._template_for(chat.tools)):
            raise TemplateProblem("the chat template puts no token after an answer, so a model would not learn to stop")
        if chat.tools is None and all(len(each) == 2 and isinstance(each["content"], str) for each in messages):
            outline = self._outline(tuple(each["role"] for each in messages), tuple(chat.learned))
            spans = outline and _carried_over(outline, [each["content"] for each in messages], whole)
            if spans:
                return spans
        self._refuse_losses(chat, whole)
        if _MARKER.search(self._template_for(chat.tools)):
            return self._marked_spans(chat, whole)
        return [self._turn_span(chat, place, whole) for place in chat.learned]

    def _new_outline(self, roles: tuple[str, ...], learned: tuple[int, ...]) -> _Outline | None:
        texts = [placeholder(place) for place in range(len(roles))]
        messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
        chat = Chat(messages, list(learned), None)
        with suppress(TemplateProblem):
            whole = self._render(messages)
            starts = [whole.find(text) for text in texts]
            if any(whole.count(text) != 1 for text in texts) or starts != sorted(starts):
                return None
            places = [Span(start, start + len(text)) for start, text in zip(starts, texts, strict=True)]
            if _MARKER.search(self._template_for(None)):
                spans = self._marked_spans(chat, whole)
            else:
                spans = [self._placeholder_span(chat, place, whole, places[place]) for place in learned]
            frames = list(map(Span, [0, *(place.end for place in places)], [*starts, len(whole)]))
            span_ends = [
                (number, position - frame.start)
                for span in spans
                for position in span
                for number, frame in enumerate(frames)
                if frame.start <= position <= frame.end
            ]
            return _Outline([whole[start:end] for start, end in frames], span_ends)
        return None

    def _placeholder_span(self, chat: Chat, place: int, whole: str, text: Span) -> Span:
        """Where the turn's start cannot be proved, that of its text is still certain."""
        with suppress(TemplateProblem):
            span = self._turn_span(chat, place, whole)
            if span.start <= text.start and text.end <= span.end:
                return span
        closing = next((each for each in self._form.closings if each and whole.startswith(each, text.end)), None)
        if closing is None:
            raise _unproved(place)
        start = text.start
        if place:
            before = self._render(chat.messages[:place], with_prompt=True) + self._form.header
            start = min(start, len(before)) if whole.startswith(before) else start
        return Span(start, text.end + len(closing))

    def _turn_span(self, chat: Chat, place: int, whole: str) -> Span:
        form = self._form
        if not place:
            raise _unproved(place)
        before = self._render(chat.messages[:place], chat.tools, with_prompt=True) + form.header
        is_last = place == len(chat.messages) - 1
        through = whole if is_last else self._render(chat.messages[: place + 1], chat.tools)
        if not (whole.startswith(before) and through.startswith(before)) or through == before:
            raise _unproved(place)
        start = len(before)
        turn = through[start:]
        if form.end_token and turn.endswith(form.end_token + form.trailer):
            turn = turn.removesuffix(form.trailer)
        if whole.startswith(turn, start):
            return Span(start, start + len(turn))
        if form.end_token and turn.count(form.end_token) == 1:
            shortened, end_token, _ = whole[start:].partition(form.end_token)
            if end_token and turn.endswith(shortened + end_token):
                return Span(start, start + len(shortened + end_token))
        raise _unproved(place)

    def _marked_spans(self, chat: Chat, whole: str) -> list[Span]:
        """The template is rendered with a character in place of each marker."""
        template = _with_visible_markers(self._template_for(chat.tools))
        pieces = re.split(f"([{_OPENS}{_CLOSES}])", self._render(chat.messages, chat.tools, template=template))
        texts = pieces[::2]
        marks = "".join(pieces[1::2])
        if "".join(texts) != whole or not marks or marks != (_OPENS + _CLOSES) * (len(marks) // 2):
            raise TemplateProblem("the generation markers of the chat template do not enclose the assistant's turns")
        spans = []
        position = 0
        for outside, inside in zip(texts[::2], texts[1::2], strict=False):
            start = position + len(outside)
            position = start + len(inside)
            spans.append(self._with_end_token(Span(start, position), whole))
        answers = [place for place, message in enumerate(chat.messages) if message["role"] == ASSISTANT]
        if answers == chat.learned:
            return spans
        if len(spans) != len(answers):
            raise TemplateProblem("only some answers are to be learned, and the template does not mark each one once")
        return [span for span, place in zip(spans, answers, strict=True) if place in chat.learned]

    def _with_end_token(self, span: Span, whole: str) -> Span:
        """Some templates close the marker before the end-of-turn token. A model would then never learn to stop."""
        token = self._form.end_token
        found = whole.find(token, span.end) if token else -1
        if found < 0 or whole[span.end : found].strip() or whole[span.start : span.end].rstrip().endswith(token):
            return span
        return Span(span.start, found + len(token))

    def _refuse_losses(self, chat: Chat, whole: str) -> None:
        """Templates pass over what they do not know. A part is lost if another value of it changes nothing."""

        def is_lost(place: int, change: Message) -> bool:
            messages = list(chat.messages)
            messages[place] = messages[place] | change
            return self._render(messages, chat.tools) == whole

        for place, message in enumerate(chat.messages):
            if "tool_calls" in message:
                calls = message["tool_calls"]
                renamed = [call | {"function": call["function"] | {"name": placeholder(0)}} for call in calls]
                if is_lost(place, {"tool_calls": renamed}):
                    raise TemplateProblem(f"the chat template leaves out the tool calls of message {place + 1}")
                if len(calls) > 1 and is_lost(place, {"tool_calls": calls[:1] + renamed[1:]}):
                    raise TemplateProblem(f"the chat template keeps only one tool call of message {place + 1}")
            elif text_of(message).strip() not in whole:  # It may only be escaped, or have lost its reasoning.
                other: Any = placeholder(0)
                if not isinstance(message["content"], str):
                    other = [{"type": "text", "text": other}]
                if is_lost(place, {"content": other}):
                    raise TemplateProblem(
                        f"the chat template leaves out message {place + 1}, whose role is {message['role']}"
                    )
        reasoning = text_of(chat.messages[-1]).rpartition("</think>")[0].replace("<think>", "").strip()
        if chat.learned[-1] == len(chat.messages) - 1 and reasoning not in whole:
            raise TemplateProblem("the chat template leaves out the reasoning of the last answer")
        names = [tool.get("function", tool) for tool in chat.tools or ()]
        names = [str(function.get("name")) for function in names if isinstance(function, dict)]
        if not all(name in whole for name in names):
            raise TemplateProblem('the chat template leaves out the "tools"')


def _unproved(place: int) -> TemplateProblem:
    return TemplateProblem(
        f"the tokens of message {place + 1} cannot be told for sure, because the chat template renders the start of "
        "the chat in another way than the whole, and has no generation markers"
    )


def _turn_form(render: Render, added_tokens: Sequence[str], eos: str | None) -> _TurnForm:
    for in_parts in (False, True):
        with suppress(TemplateProblem):  # Each chat will show the problem, if it has it too.
            messages = probe(in_parts, turns=2)
            opening, answer, ending = render(messages[:2]).partition(placeholder(1))
            if answer:
                between = render(messages).partition(placeholder(1))[2].partition(placeholder(2))[0]
                form = _closed_form(opening.partition(placeholder(0))[2], between, ending, added_tokens, eos)
                return form._replace(header=_header(render, messages[:1], opening))
    return _TurnForm()


def _header(render: Render, question: Sequence[Message], opening: str) -> str:
    before = render(question, with_prompt=True)
    if before != render(question) or not opening.startswith(before) or not opening[len(before) :].strip():
        return ""
    # A header's last space belongs to the first word, in most vocabularies. It is missing if a template trims.
    return opening[len(before) :].rstrip(" ")


def _closed_form(after_question: str, between: str, ending: str, tokens: Sequence[str], eos: str | None) -> _TurnForm:
    """`between` follows an answer that is not the last, and `ending` the last."""

    def first_token(text: str) -> str:
        found = [token for token in tokens if token.strip() and token in text]
        return min(found, key=lambda token: (text.find(token), -len(token)), default="")

    end_token = first_token(ending)
    next_token = first_token(between)
    earlier_closing = between[: between.find(next_token) + len(next_token)] if next_token else ""
    if not end_token:
        return _TurnForm(is_endless=bool(next_token) and not ending.strip() and earlier_closing.strip() == next_token)
    # Some close an answer with two tokens, of which the second ends the turn.
    question_token = first_token(after_question)
    candidates = [token for token in (eos, question_token) if token and token in ending]
    candidates = [token for token in candidates if between.startswith(ending.partition(token)[0] + token)]
    end_token = max([end_token, *candidates], key=ending.find)
    closing, _, trailer = ending.partition(end_token)
    closing += end_token
    # Some keep a token of its own for the last answer, and close the others as they close a question.
    closings = (closing, earlier_closing) if next_token == question_token else (closing,)
    return _TurnForm("", closings, end_token, trailer)


@functools.lru_cache(4)
def _with_visible_markers(template: str) -> str:
    """Each becomes a block tag on both of its sides, so that Jinja trims the same whitespace."""
    return _MARKER.sub(
        lambda marker: f"{{%{marker[1]} if true %}}{_CLOSES if marker[2] else _OPENS}{{% endif {marker[3]}%}}", template
    )


def _carried_over(outline: _Outline, texts: Sequence[str], whole: str) -> list[Span] | None:
    """`None` unless `whole` is the outline with these texts, which the template may have trimmed."""
    if not whole.startswith(outline.frames[0]):
        return None
    frame_starts = [0]
    position = len(outline.frames[0])
    for text, frame in zip(texts, outline.frames[1:], strict=True):
        if not whole.startswith(text + frame, position):
            text = text.strip()
            if not whole.startswith(text + frame, position):
                return None
        frame_starts.append(position + len(text))
        position += len(text) + len(frame)
    if position != len(whole):
        return None
    ends = [frame_starts[number] + offset for number, offset in outline.span_ends]
    return list(map(Span, ends[::2], ends[1::2]))
