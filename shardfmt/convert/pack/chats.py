"""The layouts in which chats are stored, and each as the list of messages that a chat template takes."""

import ast
import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from shardfmt.errors import listing, quote

Message = dict[str, Any]
Record = Mapping[str, Any]

ASSISTANT = "assistant"
SIDES = ("chosen", "rejected")

_LISTS = ("messages", "conversations", "conversation")
_ALPACA = ("instruction", "input", "history")
_PROMPTS = ("prompt", "instruction", "question", *_LISTS, "input")
_BESIDE_ANY = ("system", "tools")
_ROLES = {
    **{role: role for role in ("system", "developer", "user", ASSISTANT, "tool", "function", "ipython")},
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model", "function_call"), ASSISTANT),
    **dict.fromkeys(("observation", "function_response"), "tool"),
    "human": "user",
}
_TEXT_PARTS = ("text", "input_text", "output_text")
_WRITTEN_MESSAGE = re.compile(r"""\s*(\[\s*)?\{\s*["'](role|content|from|value)["']\s*:""")


class BadChat(Exception):
    """Says what is wrong with one record."""


class Chat(NamedTuple):
    messages: list[Message]
    learned: list[int]  # The places of the assistant's messages that the loss covers.
    tools: list[Any] | None


class Layout(NamedTuple):
    """Which fields make a record's chats. With no `prompt`, each of the `answers` is a whole chat."""

    prompt: str | None
    answers: tuple[str, ...]

    @property
    def main_fields(self) -> tuple[str, ...]:
        return self.answers if self.prompt is None else (self.prompt, *self.answers)

    @property
    def fields(self) -> tuple[str, ...]:
        """With those that a record may have or lack."""
        more = _ALPACA[1:] if self.prompt == "instruction" else ()
        return (*self.main_fields, *more, *_BESIDE_ANY)

    def chats(self, record: Record) -> list[Chat]:
        """One for each of `answers`."""
        tools = _tools(record.get("tools"))
        prompt = self._prompt(record)
        conversations = []
        for name in self.answers:
            is_whole = self.prompt is None
            answer = _messages(record.get(name), name, None if is_whole else ASSISTANT)
            before = _before_side(prompt, answer[0]) if self.answers == SIDES else prompt
            conversations.append(before + answer)
        first_learned = 0 if self.prompt == "instruction" else len(prompt)
        if self.answers == SIDES:
            first_learned = _shared_start(*conversations)
        return [_chat(messages, first_learned, record.get("system"), tools) for messages in conversations]

    def _prompt(self, record: Record) -> list[Message]:
        if self.prompt is None:
            return []
        if self.prompt != "instruction":
            return _messages(record.get(self.prompt), self.prompt, "user")
        messages = []
        for pair in _parsed(record.get("history") or [], "history"):
            if not isinstance(pair, list) or len(pair) != 2:
                raise BadChat('"history" must be a list of pairs of a question and an answer')
            messages += _messages(pair[0], "history", "user") + _messages(pair[1], "history", ASSISTANT)
        texts = [_text(record.get("instruction"), "instruction")]
        if record.get("input") is not None:
            texts.append(_text(record["input"], "input"))
        return [*messages, {"role": "user", "content": "\n\n".join(filter(None, texts))}]


def layout_of(names: Collection[str]) -> Layout | None:
    """The layout that records with these fields have, if any."""
    if all(side in names for side in SIDES):
        return Layout(next((name for name in _PROMPTS if name in names), None), SIDES)
    for name in _LISTS:
        if name in names:
            return Layout(None, (name,))
    for prompt, answer in (("prompt", "completion"), ("instruction", "output")):
        if prompt in names and answer in names:
            return Layout(prompt, (answer,))
    return None


def is_message_list(value: Any) -> bool:
    """Whether a value is plainly a chat, whatever its field is called."""
    if isinstance(value, str):
        start = _WRITTEN_MESSAGE.match(value)
        return bool(start and start[1])
    is_list = isinstance(value, list) and bool(value) and isinstance(value[0], dict)
    return is_list and ("role" in value[0] or "from" in value[0])


def without_nulls(value: Any) -> Any:
    """For values from Arrow, which gives each object the keys of all the others, with null for those that it lacks."""
    if isinstance(value, list | np.ndarray):
        return [without_nulls(item) for item in (value.tolist() if isinstance(value, np.ndarray) else value)]
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return value


def _chat(messages: list[Message], first_learned: int, system: Any, tools: list[Any] | None) -> Chat:
    """OpenAI's `weight` of 0 leaves a message out of the loss."""
    learned = []
    for place, message in enumerate(messages):
        weight = message.get("weight", 1)
        if weight not in (0, 1):
            raise BadChat(f"the weight of message {place + 1} must be 0 or 1, found {weight!r:.40}")
        if message["role"] == ASSISTANT and weight and place >= first_learned:
            learned.append(place)
    if not any(text_of(messages[place]).strip() or "tool_calls" in messages[place] for place in learned):
        raise BadChat("the chat has nothing to learn from, because it has no answer by the assistant")
    messages = [_without(message, "weight") for message in messages]
    if not system:
        return Chat(messages, learned, tools)
    if messages[0]["role"] != "system":
        system_message = {"role": "system", "content": _text(system, "system")}
        return Chat([system_message, *messages], [place + 1 for place in learned], tools)
    if text_of(messages[0]) != system:
        raise BadChat('the chat begins with a system message, and the field "system" has another')
    return Chat(messages, learned, tools)


def _without(message: Message, key: str) -> Message:
    return {name: value for name, value in message.items() if name != key} if key in message else message


def _before_side(prompt: list[Message], first: Message) -> list[Message]:
    """What comes before a side with this first message. In many preference sets, both sides repeat the prompt."""
    if first["role"] == ASSISTANT:
        return prompt
    if first in prompt:
        return prompt[: prompt.index(first)]
    lacks_question = bool(prompt) and prompt[-1]["role"] != "user"
    return prompt if lacks_question and first["role"] == "user" else []


def _shared_start(chosen: list[Message], rejected: list[Message]) -> int:
    """How many messages come before the two sides part. The last is an answer even if both have the same."""
    pairs = zip(chosen[:-1], rejected[:-1], strict=False)
    shared = min(len(chosen), len(rejected)) - 1
    return next((place for place, (ours, theirs) in enumerate(pairs) if ours != theirs), shared)


def text_of(message: Message) -> str:
    content = message.get("content", "")
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def _text(value: Any, name: str) -> str:
    if value is None:
        raise BadChat(f"{quote(name)} is missing")
    if not isinstance(value, str | int) or isinstance(value, bool):
        raise BadChat(f"{quote(name)} must be text, found {value!r:.60}")
    return str(value)


def _parsed(value: Any, name: str) -> Any:
    """Tables often hold nested values as JSON text."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise BadChat(f"{quote(name)} is text that is not JSON: {value!r:.60}") from None


def _written_messages(text: str) -> list[Message] | None:
    """The messages that a cell spells out, as JSON or as pandas writes them. `None` for any other text."""
    if not _WRITTEN_MESSAGE.match(text):
        return None
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        try:
            value = json.loads(text)
        except ValueError:  # NumPy prints a line break in place of each comma.
            value = ast.literal_eval(text.strip().replace("}\n {", "}, {"))
        items = value if isinstance(value, list) else [value]
        if all(map(_is_message, items)):
            return items
    return None


def _is_message(item: Any) -> bool:
    if not isinstance(item, dict) or item.keys().isdisjoint(("content", "value", "tool_calls")):
        return False
    return str(item.get("role", item.get("from"))).strip().lower() in _ROLES


def _messages(value: Any, name: str, role_of_text: str | None) -> list[Message]:
    """A list of messages, or one. With `role_of_text`, plain text is one message of that role."""
    if isinstance(value, str):
        value = _written_messages(value) or value
    if role_of_text and not isinstance(value, list | dict):
        return [{"role": role_of_text, "content": _text(value, name)}]
    if value is None:
        raise BadChat(f"{quote(name)} is missing")
    if isinstance(value, str) and not value.lstrip().startswith("["):
        raise BadChat(f"{quote(name)} must be a list of messages, found the text {value!r:.60}")
    value = _parsed(value, name)
    items = [value] if isinstance(value, dict) else value
    if not isinstance(items, list) or not items:
        raise BadChat(f"{quote(name)} must be a list of one or more messages, found {value!r:.60}")
    messages = []
    for number, item in enumerate(items, 1):
        try:
            messages.append(_message(item))
        except BadChat as error:
            raise BadChat(f"in message {number} of {quote(name)}, {error}") from None
    return messages


def _message(given: Any) -> Message:
    if not isinstance(given, dict):
        raise BadChat(f"expected an object with a role and content, found {given!r:.60}")
    message = {key: value for key, value in given.items() if value is not None}
    speaker = message.pop("role" if "role" in message else "from", None)
    role = _ROLES.get(speaker.strip().lower()) if isinstance(speaker, str) else None
    if role is None:
        raise BadChat(f"the role is {speaker!r:.40}, and not one of {listing(_ROLES, len(_ROLES))}")
    content = message.pop("content" if "content" in message else "value", None)
    calls = message.pop("tool_calls", None) or message.pop("function_call", None)
    if speaker == "function_call":  # ShareGPT has the call in place of the text.
        calls = content
        content = None
    if calls:
        message["tool_calls"] = _tool_calls(calls)
    elif content is None:
        raise BadChat("there is no content")
    return {"role": role, "content": _content("" if content is None else content), **message}


def _content(content: Any) -> str | list[dict[str, str]]:
    if not isinstance(content, list):
        return _text(content, "content")
    parts = []
    for part in content:
        kind = part.get("type", "text") if isinstance(part, dict) else "text"
        if kind not in _TEXT_PARTS:
            raise BadChat(f"a part has the type {quote(kind)}, but a tokenizer takes only text")
        parts.append({"type": "text", "text": _text(part.get("text") if isinstance(part, dict) else part, "text")})
    return parts


def _tool_calls(given: Any) -> list[dict[str, Any]]:
    given = _parsed(given, "tool_calls")
    calls = []
    for call in given if isinstance(given, list) else [given]:
        if isinstance(call, dict) and "function" not in call:
            call = {"type": "function", "function": call}
        function = call["function"] if isinstance(call, dict) else None
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise BadChat(f"a tool call needs the name of a function, found {call!r:.60}")
        calls.append(call)
    return calls


def with_parsed_arguments(message: Message) -> Message:
    """OpenAI stores the arguments of a call as JSON text, and most templates take an object."""
    calls = []
    for call in message["tool_calls"]:
        arguments = _parsed(call["function"].get("arguments") or {}, "arguments")
        calls.append(call | {"function": call["function"] | {"arguments": arguments}})
    return message | {"tool_calls": calls}


def _tools(given: Any) -> list[Any] | None:
    tools = _parsed(given or [], "tools")
    if isinstance(tools, list):
        tools = [_parsed(tool, "tools") for tool in tools]
    if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
        raise BadChat(f'"tools" must be a list of objects, found {given!r:.60}')
    return tools or None
