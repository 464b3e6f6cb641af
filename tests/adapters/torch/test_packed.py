"""The loss on packed rows is that of the documents one by one, with each model's default config."""

import itertools

import numpy as np
import pytest
import torch
import transformers
from torch.utils.data import ConcatDataset, DataLoader
from transformers import modeling_flash_attention_utils as flash
from transformers.models.qwen3_5 import modeling_qwen3_5 as qwen

import shardfmt
from adapters.torch import ShardDataset, ShardLoader, collate_packed

pytestmark = pytest.mark.filterwarnings("ignore:'pin_memory' argument is set")

EOS = 3
SMALL = {"vocab_size": 40, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.3}
WIDTHS = {"hidden_size": 32, "intermediate_size": 32}
LINEAR = {f"linear_{name}": size for name, size in {"key_head_dim": 8, "value_head_dim": 8, "num_key_heads": 2}.items()}
CONFIGS = {
    "Llama": lambda: transformers.LlamaConfig(**SMALL, **WIDTHS),
    "GPT-2": lambda: transformers.GPT2Config(**SMALL, n_embd=32, bos_token_id=EOS, eos_token_id=EOS),
    "Qwen3.5": lambda: transformers.Qwen3_5TextConfig(
        **SMALL,
        **WIDTHS,
        **LINEAR,
        linear_num_value_heads=2,
        num_key_value_heads=2,
        head_dim=16,
        layer_types=["linear_attention", "full_attention"],
    ),
}


def new_model(name, attention="sdpa"):
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(CONFIGS[name](), attn_implementation=attention).eval()


@pytest.fixture(scope="module")
def documents():
    rng = np.random.default_rng(0)
    return [[*rng.integers(5, 40, rng.integers(2, 14)).tolist(), EOS] for _ in range(20)]


@pytest.fixture(scope="module")
def rows(documents, tmp_path_factory):
    data = shardfmt.pack({"input_ids": documents}, tmp_path_factory.mktemp("packed"), types={"input_ids": "uint16[*]"})
    return data.sequences(32, eos=EOS, whole=True, labels=True)


@pytest.fixture(scope="module")
def tokenizer():
    names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{i}" for i in range(35))]
    return transformers.BertTokenizer(vocab={name: number for number, name in enumerate(names)})


@torch.no_grad()
def loss_one_by_one(model, documents):
    total = sum(model(ids := torch.tensor([d]), labels=ids).loss * (len(d) - 1) for d in documents)
    return pytest.approx(float(total) / sum(len(d) - 1 for d in documents), rel=1e-5)


@torch.no_grad()
def loss_of(model, batches):
    total = count = 0
    for batch in batches:
        predicted = int((batch["labels"][:, 1:] != -100).sum())
        total += float(model(**{name: value.to("cpu") for name, value in batch.items()}).loss) * predicted
        count += predicted
    return total / count


def each_document(bounds):
    return [slice(start, end) for start, end in itertools.pairwise(bounds.tolist())]


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("name", ["Llama", "GPT-2"])
def test_batches_keep_documents_apart_with_a_default_config(rows, documents, name, attention):
    model = new_model(name, attention)
    expected, dataset = loss_one_by_one(model, documents), ShardDataset(rows)
    assert model.config.use_cache
    assert loss_of(model, ShardLoader(rows, batch_size=3)) == expected
    assert loss_of(model, DataLoader(dataset, 3)) == expected
    assert loss_of(model, DataLoader(ConcatDataset([dataset]), 3)) == expected
    assert loss_of(model, [collate_packed(list(dataset))]) == expected
    bare = ({key: batch[key] for key in ("input_ids", "labels", "position_ids")} for batch in DataLoader(dataset, 3))
    assert loss_of(model, bare) != expected


@pytest.mark.parametrize("name", ["Llama", "GPT-2"])
def test_flash_attention_keeps_documents_apart_in_batches_of_several_rows(rows, documents, name, monkeypatch):
    """The dispatch is Transformers' own. Its two kernels, which need a GPU, have plain stand-ins."""

    def attend(q, k, v, causal, softmax_scale=None, **_):
        heads_first = (each.transpose(-2, -3) for each in (q, k, v))
        found = torch.nn.functional.scaled_dot_product_attention(*heads_first, is_causal=causal, scale=softmax_scale)
        return found.transpose(-2, -3).contiguous()

    def attend_within(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, causal, softmax_scale=None):
        assert cu_seqlens_q.dtype == cu_seqlens_k.dtype == torch.int32
        assert max_seqlen_q == max_seqlen_k == cu_seqlens_k.diff().max()
        return torch.cat([attend(q[s], k[s], v[s], causal, softmax_scale) for s in each_document(cu_seqlens_q)])

    model = new_model(name)
    expected = loss_one_by_one(model, documents)
    kernels = (attend, attend_within, None, None, None), (flash._lazy_define_process_function(attend_within), dict)
    monkeypatch.setattr(flash, "lazy_import_flash_attention", lambda *_, **__: kernels)
    monkeypatch.setattr("transformers.integrations.flash_attention.get_target_dtype", lambda *_: None)
    model.config._attn_implementation_internal = "flash_attention_2"
    batches = list(ShardLoader(rows, batch_size=3))
    assert loss_of(model, batches) == expected
    without = ({key: value for key, value in batch.items() if not key.startswith("cu_")} for batch in batches)
    assert loss_of(model, without) != expected


def test_linear_attention_keeps_documents_apart_with_kernels_that_take_boundaries(rows, documents, monkeypatch):
    """Transformers' fallbacks refuse boundaries. These stand-ins use them as the GPU kernels do, in one row."""
    convolve, recur = qwen.causal_conv1d_fn, qwen.torch_chunk_gated_delta_rule

    def convolve_within(hidden, *weights, seq_idx, **options):
        documents = [hidden[..., seq_idx[0] == number] for number in seq_idx.unique()]
        parts = [convolve(each, *weights, activation=options["activation"]) for each in documents]
        return torch.cat(parts, -1)

    def recur_within(q, k, v, g, beta, cu_seqlens, **options):
        documents = [[each[:, s] for each in (q, k, v, g, beta)] for s in each_document(cu_seqlens)]
        parts = [recur(*each, use_qk_l2norm_in_kernel=options["use_qk_l2norm_in_kernel"])[0] for each in documents]
        return torch.cat(parts, 1), None

    model = new_model("Qwen3.5")
    expected = loss_one_by_one(model, documents)
    with pytest.raises(ValueError, match="keep packed sequences apart"):
        loss_of(model, ShardLoader(rows, batch_size=1))
    monkeypatch.setattr(qwen, "causal_conv1d_fn", convolve_within)
    monkeypatch.setattr(qwen, "torch_chunk_gated_delta_rule", recur_within)
    assert loss_of(model, ShardLoader(rows, batch_size=1)) == expected


def evaluated(model, rows, folder, **options):
    arguments = transformers.TrainingArguments(folder, per_device_eval_batch_size=99, report_to=[], use_cache=True)
    return transformers.Trainer(model, arguments, **options).evaluate(ShardDataset(rows))["eval_loss"]


def test_trainer_evaluates_right_with_our_collator_and_with_its_defaults(rows, documents, tokenizer, tmp_path):
    model = new_model("Llama")
    expected = loss_one_by_one(model, documents)
    for options in ({"data_collator": collate_packed}, {}, {"processing_class": tokenizer}):
        assert evaluated(model, rows, tmp_path, **options) == expected


def test_a_collator_that_would_join_documents_or_train_on_padding_is_refused(rows, tokenizer, tmp_path):
    collators = {
        "replaced labels": transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        "changed position_ids": transformers.DataCollatorWithFlattening(),
        "attention_mask": lambda rows: (batch := collate_packed(rows)) | {"attention_mask": batch["input_ids"] != 0},
    }
    for problem, collator in collators.items():
        with pytest.raises(shardfmt.UsageError, match=f"{problem}.*collate_packed"):
            evaluated(new_model("Llama"), rows, tmp_path, data_collator=collator)


@pytest.mark.parametrize("options", [{}, {"data_collator": collate_packed}])
def test_a_model_that_takes_no_positions_is_refused_by_trainer(rows, tmp_path, options):
    model = transformers.BloomForCausalLM(transformers.BloomConfig(vocab_size=40, hidden_size=8, n_layer=1, n_head=1))
    with pytest.raises(shardfmt.UsageError, match="position_ids"):
        evaluated(model, rows, tmp_path, **options)


def test_rows_that_were_stored_without_segment_ids_are_still_kept_apart(rows, documents, tokenizer, tmp_path):
    stored = shardfmt.pack(rows, tmp_path / "stored", fields=["input_ids", "labels", "position_ids"])
    model = new_model("Llama")
    expected = loss_one_by_one(model, documents)
    assert evaluated(model, stored, tmp_path, processing_class=tokenizer) == expected
    assert loss_of(model, ShardLoader(stored, batch_size=3)) == expected


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize("form", [lambda rows: rows, lambda rows: list(ShardDataset(rows))], ids=["view", "list"])
def test_rows_outside_a_shard_dataset_refuse_a_tokenizers_collator(rows, documents, tokenizer, tmp_path, form):
    model = new_model("Llama")
    arguments = transformers.TrainingArguments(tmp_path, per_device_eval_batch_size=99, report_to=[])
    with pytest.raises(shardfmt.UsageError, match=r"DataCollatorWithPadding.*collate_packed"):
        transformers.Trainer(model, arguments, processing_class=tokenizer).evaluate(form(rows))
    scores = transformers.Trainer(model, arguments, data_collator=collate_packed).evaluate(form(rows))
    assert scores["eval_loss"] == loss_one_by_one(model, documents)
    bloom = transformers.BloomForCausalLM(transformers.BloomConfig(vocab_size=40, hidden_size=8, n_layer=1, n_head=1))
    with pytest.raises(shardfmt.UsageError, match="would join"):
        transformers.Trainer(bloom, arguments).evaluate(form(rows))
