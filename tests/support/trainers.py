"""Tiny models and data for Hugging Face's `Trainer`."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from accelerate.state import AcceleratorState, GradientState

import xloader as xl
from xloader.transformers import Trainer, TrainerMixin

ROWS = 51
VOCABULARY = 40
SIZES = {"vocab_size": VOCABULARY, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.fixture(autouse=True)
def fresh_accelerate(monkeypatch):
    # The Trainer collects garbage at every start, which takes far longer than these runs.
    monkeypatch.setattr("accelerate.utils.memory.gc", SimpleNamespace(collect=lambda: 0))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


class Line(torch.nn.Module):
    """Notes the rows that it trains on. Like many models, it takes `num_items_in_batch` and ignores it."""

    def __init__(self):
        super().__init__()
        self.slope, self.seen = torch.nn.Parameter(torch.tensor(0.5)), []

    def forward(self, id, x, labels=None, **ignored):
        if self.training:
            self.seen.append(id.tolist())
        logits = torch.stack([id.float(), self.slope * x], 1)
        return {"logits": logits} | ({} if labels is None else {"loss": ((logits[:, 1] - labels) ** 2).mean()})


class Seq2SeqTrainer(TrainerMixin, transformers.Seq2SeqTrainer):
    pass


def arguments(folder, kind=transformers.TrainingArguments, **options):
    plain = {"optim": "sgd", "learning_rate": 0.02, "max_grad_norm": 0, "save_strategy": "no", "num_train_epochs": 1}
    return kind(str(folder), disable_tqdm=True, **plain | {"use_cpu": True} | options)


def trainer_of(folder, train=None, model=None, given=None, **options):
    return Trainer(model or Line(), arguments(folder, **options), train_dataset=train, **given or {})


def documents():
    rng = np.random.default_rng(0)
    return [rng.integers(2, VOCABULARY, rng.integers(1, 12)).tolist() for _ in range(ROWS)]


def write_rows(folder):
    """Numbers for `Line`, and documents of 1 to 11 tokens with their reversed starts as `summary`."""
    x, texts = np.random.default_rng(0).normal(size=ROWS), documents()
    table = {"id": np.arange(ROWS, dtype=np.int32), "x": x, "label": 3 * x + np.arange(ROWS) / 20}
    table |= {"text": list(map(str, texts)), "input_ids": texts, "summary": [text[3::-1] for text in texts]}
    pq.write_table(pa.table(table), folder / "rows.parquet", row_group_size=10)
    return folder / "rows.parquet"


def packed(path, whole=False):
    return xl.open(path).pack("input_ids", 16, separator=1, whole=whole)


def pieces(batch):
    """The row, the columns and the tokens of each piece of a document in a packed batch."""
    for row, segments in enumerate(torch.as_tensor(batch["segment_ids"])):
        for segment in segments[segments > 0].unique():
            columns = (segments == segment).nonzero()[:, 0]
            yield row, columns, torch.as_tensor(batch["input_ids"])[row, columns].long()


def token_losses(logits, labels):
    """The loss of each token but the first, in one row."""
    return torch.nn.functional.cross_entropy(logits[:-1], labels[1:], reduction="none")


def loss_one_by_one(model, dataset):
    """The mean over all tokens, with each piece of a document given to the model alone."""
    alone = [tokens for batch in dataset.to_numpy() for _, _, tokens in pieces(batch)]
    return torch.cat([token_losses(model(tokens[None]).logits[0], tokens) for tokens in alone]).mean()


def language_model(kind="gpt2", attention="sdpa", **options):
    torch.manual_seed(0)
    plain = {"intermediate_size": 16, "num_key_value_heads": 2, "initializer_range": 0.2}
    plain |= {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0, "bos_token_id": 1, "eos_token_id": 1}
    config = transformers.AutoConfig.for_model(kind, **SIZES | plain | options)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)


def tokenizer():
    from tokenizers import Tokenizer, models

    words = Tokenizer(models.WordLevel({str(number): number for number in range(VOCABULARY)}, "0"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="0", eos_token="1")


def summarizer(folder, **given):
    torch.manual_seed(0)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "initializer_factor": 3.0}
    config = transformers.T5Config(vocab_size=VOCABULARY, decoder_start_token_id=0, **sizes)
    model, kind = transformers.T5ForConditionalGeneration(config), transformers.Seq2SeqTrainingArguments
    args = arguments(folder, kind, predict_with_generate=True, generation_max_length=5)
    return Seq2SeqTrainer(model, args, transformers.DataCollatorForSeq2Seq(tokenizer(), model), **given)


def summaries(path):
    return xl.open(path).map(lambda batch: batch | {"labels": batch["summary"]}).map(_without_label)


def _without_label(batch):
    return {name: column for name, column in batch.items() if name != "label"}
