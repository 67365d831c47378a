"""Forces on atoms as the gradient of a neural energy. Autograd runs inside the saved program, with no Python."""

import tempfile
from pathlib import Path

import torch
from native import run_natively
from torch import Tensor, nn

import torchscribe


class Potential(nn.Module):
    """A sum over the pairs of atoms that are within a cutoff."""

    def __init__(self, cutoff: float = 2.0, width: int = 16) -> None:
        super().__init__()
        self.cutoff = cutoff
        self.register_buffer("centres", torch.linspace(0, cutoff, width))
        self.pair = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 1))

    def energy(self, positions: Tensor) -> Tensor:
        first, second = torch.triu_indices(len(positions), len(positions), offset=1)
        distances = (positions[first] - positions[second]).norm(dim=-1)
        distances = distances[distances < self.cutoff].unsqueeze(-1)
        fade = torch.cos(distances * (torch.pi / self.cutoff)) + 1
        return (self.pair(torch.exp(-4 * (distances - self.centres) ** 2)) * fade).sum()

    @torch.enable_grad()
    def forward(self, positions: Tensor) -> dict[str, Tensor]:
        positions = positions.detach().requires_grad_()
        energy = self.energy(positions)
        # To fit a model to forces, training differentiates them in turn.
        (gradient,) = torch.autograd.grad(energy, positions, create_graph=self.training)
        return {"energy": energy, "forces": -gradient}


def main() -> None:
    torch.manual_seed(0)
    model = Potential().eval()

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "potential.scribe")
        torchscribe.save(torchscribe.script(model), path)
        for atoms in (5, 40):
            positions = torch.rand(atoms, 3) * 3
            outputs = run_natively(path, positions=positions)
            energy, forces = outputs["output.energy"], outputs["output.forces"]
            torch.testing.assert_close({"energy": energy, "forces": forces}, model(positions), rtol=1e-4, atol=1e-5)
            print(f"{atoms:2} atoms: energy {energy:8.3f}, largest force {forces.norm(dim=-1).max():.3f}")
    print("torchscribe-run agrees with eager.")


if __name__ == "__main__":
    main()
