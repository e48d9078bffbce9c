import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from support.trainers import ROWS, SIZES, documents, packed, tokenizer, trainer_of

import xloader as xl


def classifier():
    torch.manual_seed(0)
    config = transformers.BertConfig(**SIZES, intermediate_size=8, initializer_range=0.5)
    return transformers.BertForSequenceClassification(config)


def classes(rows):
    return rows.map(lambda batch: batch | {"label": (batch["id"] % 2).astype("int8")})


@pytest.fixture
def first(tmp_path):
    def take(dataset, model=None, given=None, **options):
        return next(iter(trainer_of(tmp_path, dataset.batch(4), model, given, **options).get_train_dataloader()))

    return take


def test_columns_become_what_the_default_collator_makes_of_rows(rows, path, first):
    [batch] = rows.slice(0, 4).batch(4).to_arrow()
    expected = transformers.default_data_collator(batch.select(["id", "x", "label", "text"]).to_pylist())
    torch.testing.assert_close(dict(first(rows)), expected)
    all_four = xl.open(path, columns=["id", "x", "label", "text"])
    torch.testing.assert_close(dict(first(all_four, remove_unused_columns=False)), expected)


def test_a_tokenizer_pads_ragged_rows_as_for_any_dataset(rows, tmp_path):
    trainer = trainer_of(tmp_path, model=classifier(), given={"processing_class": tokenizer()})
    expected = trainer.predict([{"input_ids": text, "label": row % 2} for row, text in enumerate(documents())])
    output = trainer.predict(classes(rows).batch(7, remainder="pad"))
    np.testing.assert_allclose(output.predictions, expected.predictions, atol=1e-5)
    assert output.label_ids.tolist() == [row % 2 for row in range(ROWS)]
    assert output.metrics["test_loss"] == pytest.approx(expected.metrics["test_loss"], rel=1e-5)


def test_a_collator_gets_rows_with_text_and_tensors(rows, first):
    def collate(given):
        assert given[0].keys() == {"text", "pixels", "nested"}
        assert (given[1]["text"], given[1]["nested"]) == (str(documents()[1]), {"tokens": documents()[1]})
        return {"x": torch.stack([row["pixels"] for row in given])}

    def reshape(batch):
        return {"text": batch["text"], "pixels": np.zeros((4, 2, 2)), "nested": {"tokens": batch["input_ids"]}}

    inputs = first(rows.map(reshape), given={"data_collator": collate}, remove_unused_columns=False)
    assert inputs["x"].shape == (4, 2, 2)


def test_lists_of_one_length_need_no_padding(rows, first):
    even = rows.map(lambda batch: {"input_ids": xl.Ragged(np.arange(8), np.arange(0, 9, 2))})
    assert first(even, classifier())["input_ids"].tolist() == np.arange(8).reshape(4, 2).tolist()


def test_columns_that_a_model_would_misread_are_refused(rows, path, first, tmp_path):
    stored = xl.open(path, columns=["input_ids"])
    cases = {
        "'input_ids' differ in length": classes(rows),
        "no 'attention_mask'": stored.decode(input_ids=xl.Pad()),
        "'label' is text": rows.map(lambda batch: {"label": batch["text"]}),
        "Both 'labels' and 'label'": rows.map(lambda batch: {"label": batch["id"], "labels": batch["id"]}),
        "none of the columns": xl.open(path, columns=["text"]),
        "without rows": rows.map(lambda batch: {"labels": batch["id"][:0]}),
    }
    for problem, dataset in cases.items():
        with pytest.raises(xl.UsageError, match=problem):
            first(dataset, classifier())
    collator = transformers.DataCollatorForLanguageModeling(tokenizer(), mlm=False)
    with pytest.raises(xl.UsageError, match="Leave out the data_collator"):
        first(packed(path), given={"data_collator": collator})


def test_labels_must_be_padded_with_the_ignored_value(first, tmp_path):

    pq.write_table(pa.table({"labels": [[1], [2, 3]]}), tmp_path / "labels.parquet")
    labels = xl.open(tmp_path / "labels.parquet")
    assert first(labels.decode(labels=xl.Pad(value=-100))).weight == 3
    with pytest.raises(xl.UsageError, match="value=-100"):
        first(labels.decode(labels=xl.Pad()))


@pytest.mark.parametrize("kept", [(), ("position_ids",), ("segment_ids",)])
def test_a_map_must_keep_the_ids_of_packed_rows(rows, first, kept):
    with pytest.raises(xl.UsageError, match="would see each other"):
        first(rows.pack("input_ids", 8).map(lambda batch: {name: batch[name] for name in ("input_ids", *kept)}))


def test_a_map_does_not_hide_padding_in_the_labels(tmp_path, first):
    def masked(batch):
        return {"labels": batch["input_ids"], "attention_mask": batch["input_ids"] > 0} | batch

    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, intermediate_size=8))
    padded = xl.write({"input_ids": [[3, 4], [5]], "labels": [[3, 4], [5]]}, tmp_path / "a").decode(input_ids=xl.Pad())
    with pytest.raises(xl.UsageError, match="count the padding"):
        first(padded.decode(labels=xl.Pad()).map(masked), model)
    with pytest.raises(xl.UsageError, match="count the padding"):
        first(padded.map(lambda batch: masked({"input_ids": batch["input_ids"]})), model)
    assert first(padded.decode(labels=xl.Pad(value=-100)).map(masked), model).weight == 1
