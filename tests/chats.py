"""A small tokenizer whose tokens merge across whitespace, chat templates of the usual kinds, and made-up chats."""

import random

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

WORDS = ["A", "heron", "kite", "is", "it", "that", "I", "think", "what", "grey", "tall", "flies", "and", "so"]
PROMPT = "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"


def question(text):
    return {"role": "user", "content": text}


def answer(text):
    return {"role": "assistant", "content": text}


def turns(body="{{ m.content }}", start="", end=PROMPT, close="<|end|>", messages="messages"):
    turn = "<|turn|>{{ m.role + '\\n' }}" + body + close + "{{ '\\n' }}"
    return "{{ bos_token }}" + start + "{% for m in " + messages + " %}" + turn + "{% endfor %}" + end


def for_answers(theirs, others="{{ m.content }}"):
    return "{% if m.role == 'assistant' %}" + theirs + "{% else %}" + others + "{% endif %}"


PLAIN = turns()
MARKED = turns(
    for_answers("\n  {%- generation %}\n{{ m.content }}<|end|>{% endgeneration -%}\n", "{{ m.content }}<|end|>"),
    close="",
)
WITH_TOOLS = turns(
    "{{ m.content }}{% for c in m.tool_calls %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}",
    start="{% if tools %}{{ tools | tojson(sort_keys=true) }}{% endif %}",
)
DROPS_REASONING = turns(
    for_answers(
        "{% if not loop.last %}{{ m.content.split('</think>')[-1] }}"
        "{% elif '</think>' in m.content %}{{ m.content }}"
        "{% else %}<think></think>{{ m.content }}{% endif %}"
    )
)
DROPS_ALL_REASONING = turns("{{ m.content.split('</think>')[-1] }}")
OTHER_LAST_TOKEN = turns(close="{{ '</s>' if loop.last and m.role == 'assistant' else '<|end|>' }}")
ENDLESS = turns(close="")
NO_SYSTEM = turns(messages="messages if m.role != 'system'")
RAISES = turns(start="{% if messages[0].role == 'system' %}{{ raise_exception('no system') }}{% endif %}")
COUNTS_TURNS = turns(start="{{ messages | length }}")

# Each template, and what it makes of an answer.
TRAPS = {
    "plain": (PLAIN, "{}<|end|>".format),
    "trims": (turns("{{ m.content | trim }}"), lambda text: text.strip() + "<|end|>"),
    "has markers": (MARKED, "{}<|end|>".format),
    "marks no end token": (
        turns(for_answers("{% generation %}[{{ m.content }}]{% endgeneration %}")),
        "[{}]<|end|>".format,
    ),
    "has no generation prompt": (turns(end=""), "{}<|end|>".format),
    "always has the generation prompt": (turns(end="<|turn|>assistant\n\n"), "{}<|end|>".format),
    "ends the whole chat": (
        turns(end="{% if add_generation_prompt %}<|turn|>assistant\n{% else %}</s>{% endif %}"),
        "{}<|end|>".format,
    ),
    "closes with two tokens": (turns(for_answers("{{ m.content }}</s>")), "{}</s><|end|>".format),
    "has no header for answers": (
        "{% for m in messages %}" + for_answers(" {{ m.content }}</s>", "<s>[{{ m.content }}]") + "{% endfor %}",
        " {}</s>".format,
    ),
}


def conversations(count, seed=0):
    rng = random.Random(seed)

    def text():
        return " ".join(rng.choices(WORDS, k=rng.randint(1, 12))) + "."

    return [[each(text()) for _ in range(rng.randint(1, 3)) for each in (question, answer)] for _ in range(count)]


def save_tokenizer(folder, normalizer=None):
    """Like those of many models, it adds a start token that the template has already, and trims its offsets."""
    made = Tokenizer(models.BPE())
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.normalizer = normalizer
    made.decoder = decoders.ByteLevel()
    special = ["<s>", "</s>", "<|turn|>", "<|end|>"]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=400, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    made.train_from_iterator([" ".join(WORDS * 2), "user", "assistant", "\n\n", "\n ", "  "], trainer)
    start = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    made.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=True), start])
    wrapped = PreTrainedTokenizerFast(tokenizer_object=made, bos_token="<s>", eos_token="<|end|>", chat_template=PLAIN)
    wrapped.save_pretrained(folder)
    return folder
