import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from support.trainers import SIZES, language_model, loss_one_by_one, packed, pieces, token_losses, tokenizer, trainer_of

import xloader as xl
from xloader.transformers import causal_inputs


@pytest.fixture
def batch(rows):
    """Documents that are cut across rows, and padding."""
    [batch] = rows.slice(0, 9).pack("input_ids", 16, separator=1).batch(99).to_torch()
    assert (batch["segment_ids"] == 0).any()
    return batch


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_each_token_has_the_loss_that_it_has_alone(batch, kind, attention):
    model = language_model(kind, attention)
    inputs = causal_inputs(batch, model)
    output = model(**inputs)
    naive = model(input_ids=batch["input_ids"].long(), position_ids=batch["position_ids"]).logits
    alone, is_naive_right = [], []
    for row, columns, tokens in pieces(batch):
        alone.append(token_losses(model(tokens[None]).logits[0], tokens))
        torch.testing.assert_close(token_losses(output.logits[row, columns], inputs["labels"][row, columns]), alone[-1])
        if columns[0] and len(tokens) > 1:
            is_naive_right.append(torch.allclose(token_losses(naive[row, columns], tokens), alone[-1], atol=1e-3))
    assert len(is_naive_right) > 3
    assert not any(is_naive_right)
    assert (inputs["labels"] != -100).sum() == len(torch.cat(alone))
    torch.testing.assert_close(output.loss, torch.cat(alone).mean())
    assert model.training


@pytest.fixture(scope="module")
def llama():
    return language_model("llama")


@settings(max_examples=25)
@given(lengths=st.lists(st.integers(1, 4), min_size=1, max_size=4), padding=st.integers(0, 3), valid=st.booleans())
def test_stored_labels_and_masks(llama, lengths, padding, valid):
    segments = [number for number, length in enumerate(lengths, 1) for _ in range(length)] + [0] * padding
    positions = [position for length in lengths for position in range(length)] + [0] * padding
    labels = [-100 if index % 3 == 2 else 7 for index in range(len(segments))]
    columns = {"segment_ids": segments, "position_ids": positions, "labels": labels}
    columns |= {"input_ids": [5 if each else -1 for each in segments], "attention_mask": segments}
    batch = {name: torch.tensor([column]) for name, column in columns.items()} | {"_valid": torch.tensor([valid])}
    inputs = causal_inputs(batch, llama)
    assert inputs.keys() == {"input_ids", "position_ids", "labels", "use_cache"}
    assert inputs["position_ids"].tolist() == [positions]
    assert inputs["labels"].tolist() == [[a if b and valid else -100 for a, b in zip(labels, positions, strict=True)]]
    assert inputs["input_ids"].min() >= 0
    assert batch["labels"].tolist() == [labels]


def test_columns_that_would_mislead_are_refused(batch, llama):
    with pytest.raises(xl.UsageError, match="is 0 within a document"):
        causal_inputs(batch | {"attention_mask": batch["position_ids"]}, llama)
    with pytest.raises(xl.UsageError, match="unshifted"):
        causal_inputs(batch | {"shift_labels": batch["input_ids"]}, llama)
    with pytest.raises(xl.UsageError, match="no 'input_ids'"):
        causal_inputs({"tokens": batch.pop("input_ids")} | batch, llama)


@pytest.mark.parametrize(
    ("kind", "options", "problem"),
    [
        ("bloom", {}, "does not treat|does not take"),
        ("roberta", {"is_decoder": True}, "does not treat"),
        ("llama", {"is_causal": False}, "does not treat"),
        ("mamba", {}, "carry a state"),
    ],
)
def test_models_that_let_documents_meet_are_refused(batch, kind, options, problem):
    with pytest.raises(xl.UsageError, match=problem):
        causal_inputs(batch, language_model(kind, "eager", **options))


def test_a_model_that_is_not_causal_is_refused(batch):
    with pytest.raises(xl.UsageError, match="needs a causal language model"):
        causal_inputs(batch, transformers.BertForMaskedLM(transformers.BertConfig(**SIZES, intermediate_size=8)))


def test_an_attention_that_gets_no_mask_is_refused_though_the_model_has_passed(batch, monkeypatch):
    functions = transformers.AttentionInterface._global_mapping
    monkeypatch.setitem(functions, "unmasked", functions["sdpa"])
    model = language_model("llama")
    causal_inputs(batch, model)
    model.set_attn_implementation("unmasked")
    with pytest.raises(xl.UsageError, match="'unmasked' attention"):
        causal_inputs(batch, model)


@pytest.mark.parametrize(("kind", "options"), [("llama", {}), ("mixtral", {"num_local_experts": 4})])
def test_rounding_is_not_taken_for_a_leak(batch, kind, options):
    model = language_model(kind, **options).bfloat16()
    assert model(**causal_inputs(batch, model)).loss.isfinite()


@pytest.mark.parametrize(("kind", "whole"), [("gpt2", False), ("llama", True)])
def test_an_accumulated_step_has_the_gradient_of_the_mean_over_all_tokens(path, tmp_path, kind, whole):
    dataset, reference = packed(path, whole).batch(3), language_model(kind)
    loss = loss_one_by_one(reference, dataset)
    loss.backward()
    options = {"gradient_accumulation_steps": 50, "include_num_input_tokens_seen": "non_padding", "use_cache": True}
    trainer = trainer_of(tmp_path, dataset, language_model(kind), learning_rate=1.0, **options)
    assert trainer.evaluate(dataset)["eval_loss"] == pytest.approx(loss.item(), rel=1e-5)
    assert trainer.train().training_loss == pytest.approx(loss.item(), rel=1e-5)
    for trained, start in zip(trainer.model.parameters(), reference.parameters(), strict=True):
        torch.testing.assert_close(trained, start - start.grad)
    assert trainer.state.num_input_tokens_seen == sum((each["segment_ids"] > 0).sum() for each in dataset)


def test_labels_and_a_mask_that_are_packed_along(tmp_path):
    table = {
        "input_ids": [[5, 6, 7], [8, 9]],
        "labels": [[-100, -100, 7], [8, 9]],
        "attention_mask": [[1] * 3, [1] * 2],
    }
    pq.write_table(pa.table(table), tmp_path / "a.parquet")
    dataset = xl.open(tmp_path / "a.parquet").pack(list(table), 8, separator=2).batch(1)
    output = trainer_of(tmp_path, model=language_model(), given={"processing_class": tokenizer()}).predict(dataset)
    assert output.label_ids.tolist() == [[-100, -100, 7, 2, -100, 9, 2, -100]]
