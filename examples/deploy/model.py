"""Saves the model that the C++ and C examples load.

python examples/deploy/model.py model.scribe
cmake -S examples/deploy/cpp -B build-cpp -DCMAKE_PREFIX_PATH="$(python -m torchscribe --cmake-prefix)"
cmake --build build-cpp
build-cpp/train model.scribe trained.scribe
build-cpp/serve trained.scribe
"""

import sys

from torch import Tensor, nn

import torchscribe as ts


class Regressor(nn.Module):
    """Maps each row of four numbers to one."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(4, 32, bias=False), nn.BatchNorm1d(32), nn.GELU(), nn.Dropout(0.1), nn.Linear(32, 1)
        )

    def forward(self, x: Tensor, scale: float = 1.0) -> Tensor:
        return self.layers(x).squeeze(-1) * scale


if __name__ == "__main__":
    ts.save(ts.script(Regressor().eval()), sys.argv[1])
