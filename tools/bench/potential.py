#!/usr/bin/env python3
"""Times the energy and forces of an unmodified MACE model: from C++ in torchscribe-run, beside eager and TorchScript.

    build/libraries/bin/python tools/bench/potential.py     # tools/libraries makes that environment

Figures are the best round's median in milliseconds. The status is 1 unless torchscribe is 1.5 times as fast as
TorchScript.
"""

from __future__ import annotations

import argparse
import copy
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from compare import keep_freed_memory, mean_time
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

import torchscribe as ts

CUTOFF, ROUNDS, TARGET = 5.0, 3, 1.5
# What keep_freed_memory() does for the peers.
KEEPS_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(32 << 20)}
RUNNER = Path(ts.__file__).parent / "bin/torchscribe-run"


class Potential(nn.Module):
    def __init__(self, net: Any) -> None:
        super().__init__()
        self.net = net

    def forward(self, data: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            out = self.net(data, compute_force=True)
        return out["energy"].detach(), out["forces"].detach()


def mace(channels: int) -> nn.Module:
    """With MACE's default settings, but for the number of channels."""
    torch.serialization.add_safe_globals([slice])  # e3nn 0.4.4 loads its constants with torch.load
    from e3nn import o3
    from mace import modules

    block = modules.interaction_classes["RealAgnosticResidualInteractionBlock"]
    net = modules.ScaleShiftMACE(
        r_max=CUTOFF, num_bessel=8, num_polynomial_cutoff=5, max_ell=3, interaction_cls=block,
        interaction_cls_first=block, num_interactions=2, num_elements=2, correlation=3, gate=nn.functional.silu,
        hidden_irreps=o3.Irreps(f"{channels}x0e + {channels}x1o"), MLP_irreps=o3.Irreps("16x0e"),
        atomic_energies=np.array([1.0, 3.0]), avg_num_neighbors=25, atomic_numbers=[1, 8], atomic_inter_scale=1.0,
        atomic_inter_shift=0.0,
    )  # fmt: skip
    return net.eval().requires_grad_(False)


def droplet(atoms: int) -> dict[str, Tensor]:
    """At the density of water."""
    side = math.ceil(atoms ** (1 / 3))
    positions = (torch.cartesian_prod(*[torch.arange(side)] * 3)[:atoms] + torch.rand(atoms, 3) * 0.4) * 2.15
    edges = (torch.cdist(positions, positions).fill_diagonal_(math.inf) < CUTOFF).nonzero().T.contiguous()
    return {
        "positions": positions, "edge_index": edges, "shifts": torch.zeros(edges.size(1), 3), "cell": torch.zeros(3, 3),
        "unit_shifts": torch.zeros(edges.size(1), 3), "batch": torch.zeros(atoms, dtype=torch.long),
        "ptr": torch.tensor([0, atoms]), "node_attrs": torch.eye(2)[torch.randint(2, (atoms,))],
    }  # fmt: skip


def native_time(folder: Path) -> float:
    files = [folder / "model.scribe", "--inputs", folder / "inputs", "--outputs", folder / "outputs"]
    report = subprocess.check_output(
        [RUNNER, *files, "--bench"], stderr=subprocess.STDOUT, text=True, env=os.environ | KEEPS_MEMORY
    )
    found = re.search(r"median ([\d.]+) ms", report)
    assert found, report
    return float(found[1]) / 1e3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--atoms", type=int, default=64)
    parser.add_argument("--channels", type=int, default=32)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    keep_freed_memory()
    torch.manual_seed(0)
    net, data = mace(options.channels), droplet(options.atoms)
    from e3nn.util import jit

    peers = {"eager": Potential(net), "torchscript": Potential(jit.compile(copy.deepcopy(net)))}
    best = dict.fromkeys([*peers, "torchscribe"], math.inf)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ts.save(ts.freeze(ts.script(Potential(net), example_inputs=(dict(data),))), folder / "model.scribe")
        save_file({f"data.{key}": value for key, value in data.items()}, folder / "inputs")
        for _ in range(ROUNDS):
            for peer, model in peers.items():
                mean_time(model, (dict(data),), 1.0)
                best[peer] = min(best[peer], statistics.median(mean_time(model, (dict(data),), 0) for _ in range(25)))
            best["torchscribe"] = min(best["torchscribe"], native_time(folder))
        results = load_file(folder / "outputs")
    for index, wanted in enumerate(peers["eager"](dict(data))):
        assert (results[f"output.{index}"] - wanted).norm() <= 1e-4 * wanted.norm(), "the results differ from eager's"
    ratio = best["torchscript"] / best["torchscribe"]
    print(f"{options.atoms} atoms, {data['edge_index'].size(1)} edges, {options.channels} channels")
    print("   ".join(f"{name} {seconds * 1e3:.1f}" for name, seconds in best.items()), f"  {ratio:.2f}x")
    return 0 if ratio >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
