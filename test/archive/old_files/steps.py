"""Evaluates a step of an old file, and describes the result in a text that is the same for a class and its stand-in."""

import enum

import torch


def describe_tensor(tensor):
    dense = tensor.layout == torch.strided
    facts = [tensor.dtype, tuple(tensor.shape), (tensor.stride(), tensor.storage_offset()) if dense else tensor.layout]
    flags = {"grad": tensor.requires_grad, "conj": tensor.is_conj(), "neg": tensor.is_neg()}
    values = tensor.detach().to_dense().resolve_conj().resolve_neg().tolist()
    return f"{type(tensor).__name__}({', '.join(map(str, [values, *facts, *filter(flags.get, flags)]))})"


def describe(value):
    name = type(value).__name__
    if isinstance(value, torch.Tensor):
        return describe_tensor(value)
    if isinstance(value, enum.Enum):
        return f"{name}.{value.name}({value.value!r})"
    if isinstance(value, type):
        return f"class {value.__name__}"
    if isinstance(value, dict):
        parts = [f"{describe(key)}: {describe(item)}" for key, item in value.items()]
    elif isinstance(value, (tuple, list, set)):
        parts = [*map(describe, value), *getattr(value, "_fields", ())]
    elif hasattr(value, "__dict__"):
        parts = [f"{key}={describe(item)}" for key, item in vars(value).items()]
    else:
        return repr(value)
    return f"{name}({', '.join(parts)})"


def outcome(step, program):
    try:
        return describe(eval(step, {"m": program, "torch": torch}))
    except TypeError:
        return "raises TypeError"  # whose wording is Python's or ours
    except KeyError as error:
        return f"raises {type(error).__name__}{error.args}"
