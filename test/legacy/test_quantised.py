"""Archives of quantised models, in the three ways that people save them."""

import pytest
import torch
import torch.ao.quantization as quantization
from archives import check
from converting import saved
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore")


class Static(nn.Module):
    def __init__(self):
        super().__init__()
        self.enter, self.leave, self.sum = (
            quantization.QuantStub(),
            quantization.DeQuantStub(),
            nn.quantized.FloatFunctional(),
        )
        self.block = nn.Sequential(nn.Conv2d(4, 4, 3, padding=(1, 2), dilation=(1, 2), groups=2), nn.ReLU())
        self.up = nn.ConvTranspose2d(4, 4, 3, stride=2, output_padding=1)
        self.line, self.head = nn.Conv1d(4, 6, 3, stride=2, padding=1), nn.Linear(6, 2)

    def forward(self, x):
        x = self.enter(x)
        x = nn.functional.max_pool2d(self.up(self.sum.add(self.block(x), x)), 2)
        return self.leave(self.head(self.line(x.flatten(2)).transpose(1, 2)))


def static():
    model = quantization.fuse_modules(Static().eval(), ["block.0", "block.1"])
    model.qconfig, model.up.qconfig = quantization.get_default_qconfig(), quantization.default_qconfig
    model = quantization.prepare(model)
    model(torch.randn(8, 4, 6, 6))
    return quantization.convert(model), lambda: [(torch.randn(1, 4, 6, 6),), (torch.randn(3, 4, 5, 7),)]


class Dynamic(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.lstm, self.gru = nn.Embedding(9, 8), nn.LSTM(8, 8), nn.GRU(8, 8)
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 2, bias=False)

    def forward(self, ids):
        return self.second(self.first(self.gru(self.lstm(self.table(ids))[0])[0]))


def dynamic():
    configs = dict.fromkeys(["lstm", "first"], quantization.default_dynamic_qconfig)
    configs |= dict.fromkeys(["gru", "second"], quantization.float16_dynamic_qconfig)
    model = quantization.quantize_dynamic(
        Dynamic().eval(), configs | {"table": quantization.float_qparams_weight_only_qconfig}
    )
    return model, lambda: [(torch.randint(9, (5, 2)),), (torch.randint(9, (3, 2)),)]


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("make", [static, dynamic])
def test_conversion(make, is_traced, is_frozen):
    torch.manual_seed(0)
    model, calls = make()
    program = torch.jit.trace(model, calls()[0]) if is_traced else torch.jit.script(model)
    check(saved(torch.jit.freeze(program) if is_frozen else program), calls)
