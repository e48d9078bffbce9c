"""What kind of model a module is, beneath wrappers such as `DistributedDataParallel`."""

import inspect
from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

IGNORED = -100  # The label that no loss counts.
_CAUSAL_CLASSES = frozenset(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values())


def inner_model(model: torch.nn.Module) -> Any:
    return next((module for module in model.modules() if isinstance(module, PreTrainedModel)), model)


def is_causal(model: torch.nn.Module) -> bool:
    """Whether it is a language model that predicts each label from the tokens before it."""
    inner = inner_model(model)
    if not isinstance(inner, PreTrainedModel) or getattr(inner.config, "is_encoder_decoder", False):
        return False
    names = {each.__name__ for each in type(inner).__mro__}
    return getattr(inner, "loss_type", None) in ("ForCausalLM", "ForConditionalGeneration") or bool(
        names & _CAUSAL_CLASSES
    )


def takes(model: torch.nn.Module, argument: str) -> bool:
    return argument in inspect.signature(inner_model(model).forward).parameters
