"""Hands a packed batch to a causal language model, so that its documents stay apart."""

import weakref
from collections.abc import Mapping
from typing import Any

import torch

from xloader.engine.recipe import VALID
from xloader.errors import UsageError
from xloader.transformers.models import IGNORED, inner_model, is_causal, takes

# The attention implementation with which each model has passed the trial.
_passed: weakref.WeakKeyDictionary[torch.nn.Module, str] = weakref.WeakKeyDictionary()


def causal_inputs(batch: Mapping[str, Any], model: torch.nn.Module) -> dict[str, Any]:
    """The arguments with which `model` sees each document of a packed batch as if it were alone.

    `labels` are the batch's own, or else its `input_ids`. They are -100 at each document's first token, in padding and
    in rows that are not `_valid`. `segment_ids`, `attention_mask` and `_valid` are left out, and other columns pass.

    The first call for a model tries it on a few tokens. If the model is sharded, make that call on every process.

    Args:
        batch: Tensors or arrays from `Dataset.pack`, with the tokens in `input_ids`. They are not changed.
        model: A causal language model of transformers, which may be wrapped.

    Raises:
        UsageError: The model, with its attention implementation, would let one document see another.
    """
    if missing := [name for name in ("input_ids", "segment_ids") if name not in batch]:
        raise UsageError(
            f"The packed batch has no {missing[0]!r}, only {list(batch)}. "
            "Make it with .pack(), and name its tokens 'input_ids', in a map if need be."
        )
    if "shift_labels" in batch:
        raise UsageError("Packed 'shift_labels' would make a document predict the next. Pack unshifted 'labels'.")
    inner = inner_model(model)
    if inner not in _passed or _passed[inner] != _attention_of(inner):
        _check_model(model)
        _passed[inner] = _attention_of(inner)

    rest = dict(batch)
    tokens, segments = (torch.as_tensor(rest.pop(name)).long() for name in ("input_ids", "segment_ids"))
    is_real = segments != 0
    if "attention_mask" in rest and not torch.as_tensor(rest.pop("attention_mask"))[is_real].all():
        raise UsageError(
            "The packed 'attention_mask' is 0 within a document, as padding or as the separator. Tokenize without "
            "padding, and leave that column out of .pack()."
        )
    # The padding's value need not be a token.
    inputs = _separated(tokens.where(is_real, 0), segments, inner)
    is_target = is_real & (inputs["position_ids"] != 0)
    if VALID in rest:
        is_target &= torch.as_tensor(rest.pop(VALID))[:, None]
    labels = torch.as_tensor(rest.get("labels", tokens)).long()
    return rest | inputs | {"labels": labels.where(is_target, IGNORED)}


def _attention_of(model: Any) -> str:
    return str(getattr(model.config.get_text_config(), "_attn_implementation", None))


def _separated(tokens: torch.Tensor, segments: torch.Tensor, model: Any) -> dict[str, Any]:
    """transformers finds documents where positions start again, but only if it has neither a mask nor a cache."""
    starts = (segments.diff(prepend=segments[:, :1] - 1) != 0) | (segments == 0)
    columns = torch.arange(tokens.shape[1], device=tokens.device).expand_as(tokens)
    inputs: dict[str, Any] = {"input_ids": tokens, "position_ids": columns - (columns * starts).cummax(1).values}
    if takes(model, "use_cache") or getattr(model.config, "use_cache", False):
        inputs["use_cache"] = False
    if "flash" in _attention_of(model):  # It takes no mask, and reads the positions only in a batch of one row.
        bounds = torch.cat([starts.flatten(), starts.new_ones(1)]).nonzero()[:, 0].int()
        longest = int(bounds.diff().max())
        inputs |= {"cu_seq_lens_q": bounds, "cu_seq_lens_k": bounds, "max_length_q": longest, "max_length_k": longest}
    return inputs


def _check_model(model: torch.nn.Module) -> None:
    inner = inner_model(model)
    name, remedy = type(inner).__name__, "Leave out .pack(), and pad the documents with a data collator."
    if not is_causal(model):
        raise UsageError(f"A packed batch needs a causal language model, and {name} is none. {remedy}")
    kinds = getattr(inner.config.get_text_config(), "layer_types", None) or ()
    # Little passes through a new recurrent layer, so the trial could miss it.
    if getattr(inner, "_is_stateful", False) or any(
        word in kind for kind in kinds for word in ("linear", "mamba", "conv", "recurrent")
    ):
        raise UsageError(f"{name} has layers that carry a state from one packed document into the next. {remedy}")
    modes = [(module, module.training) for module in model.modules()]
    try:
        is_apart = _keeps_documents_apart(model.eval(), inner)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} does not take the arguments of a packed batch: {error} {remedy}") from error
    finally:
        for module, is_training in modes:
            module.training = is_training
    if not is_apart:
        raise UsageError(
            f"{name} with {_attention_of(inner)!r} attention does not treat a packed document as it would treat it "
            f'alone. If the model has attn_implementation="sdpa" or "eager", try that. Otherwise: {remedy}'
        )


@torch.no_grad()
def _keeps_documents_apart(model: torch.nn.Module, inner: Any) -> bool:
    """Tries the model, since no flag says whether it heeds the positions."""
    device = inner.device if inner.device.type != "meta" else torch.device("cpu")
    config = inner.config.get_text_config()

    def logits(**inputs: Any) -> torch.Tensor:
        return model(**inputs, return_dict=True).logits.float()

    tokens = torch.arange(3, 16, device=device) % config.vocab_size
    before, after = tokens[:8].repeat(2, 1), tokens[:8].repeat(2, 1)
    after[:, :4], after[:, 7] = tokens[8:12], tokens[12]
    # The first row is one document, to show how much the change of context can matter. The second row is two.
    segments = torch.tensor([[1] * 8, [1] * 4 + [2] * 4], device=device)
    old, new = (logits(**_separated(each, segments, inner))[:, 4:7] for each in (before, after))
    effect, leak = (new - old).flatten(1).norm(dim=1)
    # An expert rounds differently when it is sent other tokens.
    has_experts = any("expert" in key and value for key, value in config.to_dict().items())
    alone = logits(input_ids=before[:1, 4:7])[0]
    return bool(leak < effect * (0.1 if has_experts else 1e-3) and (old[1] - alone).norm() < 0.1 * alone.norm())
