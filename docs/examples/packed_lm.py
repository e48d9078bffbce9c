"""From raw text to a small language model: tokenize once, pack, and train with Hugging Face's Trainer.

    python packed_lm.py FOLDER [--epochs N]

Stop it at any time. The same command then goes on from the latest checkpoint. Once the first run has written the
tokens, it also runs under `torchrun`.
"""

import argparse
import random
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

import xloader as xl
from xloader.transformers import Trainer

END = "<end>"
LENGTH = 64
HOMES = {"fox": "den", "owl": "tree", "bee": "hive", "cow": "barn", "frog": "pond"}


def write_corpus(path: Path) -> None:
    """Stories of one to six sentences, each about one animal."""
    rng, stories = random.Random(0), []
    for _ in range(600):
        animal, home = rng.choice(list(HOMES.items()))
        deeds = rng.choices(["sleeps in", "looks for", "runs to"], k=rng.randint(1, 6))
        stories.append(" ".join(f"The {animal} {deed} its {home}." for deed in deeds))
    pq.write_table(pa.table({"text": stories}), path)


def train_tokenizer(corpus: xl.Dataset) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    trainer = trainers.BpeTrainer(vocab_size=100, special_tokens=[END], show_progress=False)
    tokenizer.train_from_iterator((batch["text"].tolist() for batch in corpus.batch(1000)), trainer)
    return tokenizer


def prepare(folder: Path) -> None:
    """Writes the tokens, and last the tokenizer, whose file says that all is there."""
    folder.mkdir(parents=True, exist_ok=True)
    write_corpus(folder / "corpus.parquet")
    corpus = xl.open(folder / "corpus.parquet")
    tokenizer = train_tokenizer(corpus)

    def tokenize(batch: dict[str, Any]) -> dict[str, Any]:
        return {"input_ids": [encoding.ids for encoding in tokenizer.encode_batch(batch["text"].tolist())]}

    xl.write(corpus.batch(1000).map(tokenize), folder / "tokens", overwrite=True)
    tokenizer.save(str(folder / "tokenizer.json"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=4)
    options = parser.parse_args()
    if not (options.folder / "tokenizer.json").exists():
        prepare(options.folder)
    tokenizer = Tokenizer.from_file(str(options.folder / "tokenizer.json"))
    tokens, end = xl.open(options.folder / "tokens"), tokenizer.token_to_id(END)
    train = tokens.slice(50).pack("input_ids", LENGTH, separator=end).shuffle(seed=0).shard().batch(8)
    validation = tokens.slice(0, 50).pack("input_ids", LENGTH, separator=end).shard().batch(8)

    transformers.set_seed(0)
    sizes: dict[str, Any] = {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    config = transformers.LlamaConfig(vocab_size=tokenizer.get_vocab_size(), eos_token_id=end, **sizes)
    run = options.folder / "run"
    args = transformers.TrainingArguments(
        str(run),
        num_train_epochs=options.epochs,
        learning_rate=1e-2,
        gradient_accumulation_steps=2,
        save_steps=10,
        use_cpu=not torch.cuda.is_available(),
    )
    trainer = Trainer(transformers.LlamaForCausalLM(config), args, train_dataset=train, eval_dataset=validation)
    trainer.train(resume_from_checkpoint=True)
    loss = trainer.evaluate()["eval_loss"]
    if trainer.is_world_process_zero():
        print(f"{trainer.state.global_step} steps, validation loss {loss:.4f}")
    trainer.end()


if __name__ == "__main__":
    main()
