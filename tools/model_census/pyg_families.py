"""Every layer of PyTorch Geometric is a family. Its arguments go by their names, and nothing here names a layer."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch_geometric.nn
from harness import Call
from torch import Tensor, nn

from .subjects import Family, Subject, Unfit, first_fit, prepare

PACKAGES = ("conv", "aggr", "norm", "pool", "dense")
WIDTH, KINDS = 8, 3
EXTRAS = ("batch", "index", "edge_type", "edge_weight")  # optional, and passed all the same


def _net(width: int, result: int = WIDTH) -> nn.Module:
    return nn.Sequential(nn.Linear(width, result), nn.Tanh())


def _settings(net: nn.Module) -> dict[str, Any]:
    return {
        **dict.fromkeys(("in_channels", "out_channels", "channels", "hidden_channels", "edge_dim"), WIDTH),
        **dict.fromkeys(("K", "k", "heads", "num_layers", "num_bases", "kernel_size", "processing_steps"), 2),
        **dict.fromkeys(("num_relations", "num_types", "num_edge_types", "dim", "groups", "num_clusters"), KINDS),
        **dict.fromkeys(("nn", "gate_nn", "edge_module"), net),
        **dict.fromkeys(("alpha", "q"), 0.3),
        "max_num_elements": 16,
        "aggregators": ["mean", "max", "std"],
        "scalers": ["identity", "amplification"],
        "aggrs": ["sum", "max"],
        "deg": torch.tensor([0, 2, 5, 3]),
    }


def _inputs(names: list[str], is_dense: bool, batch: int, resized: bool) -> Call:
    each = 9 if resized else 6
    nodes, edges = batch * each, 3 * batch * each

    def edge_index() -> Tensor:
        return torch.randint(each, (2, edges)) + each * torch.randint(batch, (edges,))

    def features() -> Tensor:
        return torch.randn(batch, each, WIDTH) if is_dense else torch.randn(nodes, WIDTH)

    makers: dict[str, Callable[[], Tensor]] = {
        **dict.fromkeys(("x", "x_0"), features),
        **dict.fromkeys(("edge_index", "hyperedge_index", "pos_edge_index", "neg_edge_index"), edge_index),
        **dict.fromkeys(("batch", "index"), lambda: torch.arange(nodes) // each),
        **dict.fromkeys(("pos", "normal"), lambda: torch.randn(nodes, 3)),
        **dict.fromkeys(("node_type", "type_vec"), lambda: torch.randint(KINDS, (nodes,))),
        "edge_type": lambda: torch.randint(KINDS, (edges,)),
        "edge_attr": lambda: torch.rand(edges, WIDTH),
        "edge_weight": lambda: torch.rand(edges),
        "adj": lambda: torch.rand(batch, each, each).round(),
    }
    return Call(**_pick(names, {name: make() for name, make in makers.items()}))


def _pick(names: Iterable[str], known: dict[str, Any]) -> dict[str, Any]:
    if unknown := [name for name in names if name not in known]:
        raise Unfit(f"there is no generic `{unknown[0]}`")
    return {name: known[name] for name in names}


def _required(function: Any, extras: Iterable[str] = ()) -> list[str]:
    named = [one for one in inspect.signature(function).parameters.values() if one.kind is one.POSITIONAL_OR_KEYWORD]
    return [one.name for one in named if one.name != "self" and (one.default is one.empty or one.name in extras)]


def _build(member: str) -> Subject:
    cls = getattr(torch_geometric.nn, member)

    def attempt(sizes: tuple[int, int], extras: Iterable[str]) -> Subject:
        layer = cls(**_pick(_required(cls), _settings(_net(*sizes))))
        names = _required(cls.forward, extras)
        return prepare(layer, functools.partial(_inputs, names, "adj" in names))

    nets = ((WIDTH, WIDTH), (2 * WIDTH, WIDTH), (WIDTH, WIDTH * WIDTH))
    choices = [(sizes, extras) for extras in (EXTRAS, ("edge_attr",), ()) for sizes in nets]
    return first_fit([functools.partial(attempt, *choice) for choice in choices])


def families() -> list[Family]:
    classes = {name: getattr(torch_geometric.nn, name) for part in PACKAGES for name in _exports(part)}
    layers = [name for name, cls in classes.items() if isinstance(cls, type) and issubclass(cls, nn.Module)]
    return [Family(name, functools.partial(str, name), _build) for name in layers if classes[name].__name__ == name]


def _exports(package: str) -> list[str]:
    return [name for name in getattr(torch_geometric.nn, package).__all__ if hasattr(torch_geometric.nn, name)]
