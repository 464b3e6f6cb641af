"""Chats as tokens and a loss mask, through the `apply_chat_template` of Transformers."""

import functools
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from shardfmt.ahead import map_ahead
from shardfmt.arguments import option
from shardfmt.convert.pack.chat_spans import SpanFinder, TemplateProblem, placeholder, probe
from shardfmt.convert.pack.chats import (
    ASSISTANT,
    BadChat,
    Chat,
    Layout,
    Message,
    Record,
    text_of,
    with_parsed_arguments,
)
from shardfmt.convert.pack.token_masks import Masker, Rendered
from shardfmt.convert.pack.tokenizer import Encoded, Fault, Tokenizer, flat_of
from shardfmt.convert.settings import PackSettings
from shardfmt.errors import UsageError, needs_extra, storage_errors
from shardfmt.format.canonical import is_unicode

_RECORDS_AT_ONCE = 128  # These are tokenized while the next are rendered.
_NOTHING = Rendered("", [])


class ChatTokenizer:
    """It pickles. `where` is the first record, for a message."""

    def __init__(self, tokenizer: Tokenizer, options: PackSettings, where: str) -> None:
        name = str(options.tokenizer)
        self._loaded, is_bare = _loaded(name, tokenizer)
        if options.chat_template is not None:
            path = os.path.expanduser(options.chat_template)
            with storage_errors(path), open(path, encoding="utf-8-sig", errors="replace") as file:
                self._loaded.chat_template = file.read()
        template = self._loaded.chat_template
        if not template:
            raise UsageError(
                f"{where}: this is a chat, but the tokenizer {name} has no chat template. Use the tokenizer of an "
                f"instruction-tuned model, or pass a Jinja file with {option('chat_template')}."
            )
        for token in ("bos_token", "eos_token"):
            if is_bare and token in template and getattr(self._loaded, token) is None:
                raise UsageError(
                    f"{name}: the chat template uses {token}, and this file does not say which token that is. Give "
                    f"{option('tokenizer')} a folder that also has the tokenizer_config.json."
                )
        self.template_hash = xxh3_128_hexdigest(ascii(template).encode())
        self.size = max(tokenizer.size, len(self._loaded))  # The config can add tokens.

    def __getstate__(self) -> dict[str, Any]:
        return {"_loaded": self._loaded, "size": self.size}

    def __call__(self, layout: Layout, records: Sequence[Record]) -> Encoded:
        """The tokens and the mask of each of the layout's answers."""
        faults: dict[int, Fault] = {}
        sides = len(layout.answers)

        def rendered(row: int) -> list[Rendered]:
            try:
                return [self._rendered(chat) for chat in layout.chats(records[row])]
            except BadChat as error:
                faults[row] = Fault(str(error), isinstance(error, TemplateProblem))
                return [_NOTHING] * sides

        rows = range(len(records))
        groups = (
            [chat for row in rows[start : start + _RECORDS_AT_ONCE] for chat in rendered(row)]
            for start in rows[::_RECORDS_AT_ONCE]
        )
        with ThreadPoolExecutor(1) as thread:
            tokenized = map_ahead(lambda group: thread.submit(self._masker, group), groups, 3)
            chats = [chat for group in tokenized for chat in group]
        for number, chat in enumerate(chats):
            if not chat.mask[1:].any():  # Nothing comes before the first token to predict it from.
                faults.setdefault(
                    number // sides, Fault("the chat has nothing to learn from: its answers give no token")
                )
        columns = []
        for side in range(sides):
            columns.append(flat_of([chat.ids for chat in chats[side::sides]], np.min_scalar_type(self.size - 1)))
            columns.append(flat_of([chat.mask for chat in chats[side::sides]], np.uint8))
        return Encoded(columns, faults)

    def _render(
        self, messages: Sequence[Message], tools: Any = None, with_prompt: bool = False, template: str | None = None
    ) -> str:
        try:
            text: str = self._loaded.apply_chat_template(
                messages, tools=tools, chat_template=template, add_generation_prompt=with_prompt, tokenize=False
            )
        except ImportError:
            raise
        except Exception as error:  # A template is a program, and may raise anything.
            raise TemplateProblem(f"the chat template failed with {type(error).__name__}: {error}") from None
        return text

    def _rendered(self, chat: Chat) -> Rendered:
        chat = chat._replace(messages=[self._in_template_form(message) for message in chat.messages])
        text = self._render(chat.messages, chat.tools)
        if not is_unicode(text):
            raise BadChat("the chat has half of a surrogate pair, which is no character")
        if getattr(self._loaded, "sanitize_control_tokens", False):
            ids = self._loaded.apply_chat_template(chat.messages, tools=chat.tools, return_dict=False)
            if ids != self._loaded.encode(text, add_special_tokens=False):
                raise BadChat("a message has a control token, which this tokenizer would split into plain text")
        return Rendered(text, self._span_finder.spans(chat, text))

    def _in_template_form(self, message: Message) -> Message:
        if not isinstance(message["content"], str) and not self._takes_parts:
            message = message | {"content": text_of(message)}
        if "tool_calls" in message and not self._takes_arguments_as_text:
            message = with_parsed_arguments(message)
        return message

    @functools.cached_property
    def _takes_parts(self) -> bool:
        """A template that expects text fails on typed parts, or prints them as Python does."""
        with suppress(TemplateProblem):
            text = self._render(probe(in_parts=True))
            return placeholder(0) in text and placeholder(1) in text and "'type'" not in text and '"type"' not in text
        return False

    @functools.cached_property
    def _takes_arguments_as_text(self) -> bool:
        """Most templates expect an object, and quote JSON text again. Others fail on one, or print its `repr`."""

        def rendered(arguments: Any) -> str:
            call = {"id": "call00000", "type": "function", "function": {"name": "function", "arguments": arguments}}
            with suppress(TemplateProblem):
                return self._render([probe(False)[0], {"role": ASSISTANT, "content": "", "tool_calls": [call]}])
            return ""

        arguments = {"key": placeholder(1)}
        of_text = rendered(json.dumps(arguments))
        of_object = rendered(arguments)
        return json.dumps(arguments) in of_text and (of_object in ("", of_text) or repr(arguments) in of_object)

    @functools.cached_property
    def _span_finder(self) -> SpanFinder:
        template_for = functools.partial(self._loaded.get_chat_template, None)
        return SpanFinder(self._render, template_for, list(self._loaded.get_added_vocab()), self._loaded.eos_token)

    @functools.cached_property
    def _masker(self) -> Masker:
        return Masker(self._loaded)


def _loaded(name: str, tokenizer: Tokenizer) -> tuple[Any, bool]:
    """The tokenizer as Transformers loads it, and whether it is a bare file, which does not name its special tokens."""
    with needs_extra("chat", "A chat"):
        import jinja2  # noqa: F401
        import transformers
    path = os.path.expanduser(name)
    file = os.path.join(path, "tokenizer.json") if os.path.isdir(path) else path
    folder = os.path.dirname(file) or "."
    has_config = os.path.basename(file) == "tokenizer.json" and os.path.isfile(f"{folder}/tokenizer_config.json")
    if os.path.isfile(file) and not has_config:
        eos = tokenizer.spelled(tokenizer.end_token())
        bos = tokenizer.usual_start_token()
        fast: Any = transformers.PreTrainedTokenizerFast
        return fast(tokenizer_file=file, eos_token=eos, bos_token=bos), True
    try:
        loaded = transformers.AutoTokenizer.from_pretrained(folder if has_config else name, trust_remote_code=False)
    except Exception as error:  # Its own, and those of the libraries beneath it.
        raise UsageError(f"{option('tokenizer', name)}: Transformers cannot load it: {error}") from error
    if not loaded.is_fast:
        raise UsageError(f"{option('tokenizer', name)}: it does not tell where its tokens lie, which a mask needs.")
    return loaded, False
