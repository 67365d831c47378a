"""What a model may contain besides Python: quantised layers, TorchScript modules and tensors that wrap others."""

import pytest
import torch
import torch.ao.quantization as quantization
import torch.nn.functional as F
from assembly import reloaded
from torch import nn
from torch.testing import assert_close

import torchscribe as ts

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning")


def agrees_exactly(eager, *inputs):
    program = ts.script(eager)
    for _ in range(2):  # the second is saved after a call has packed its weights
        for one in program, reloaded(program), ts.freeze(program):
            assert_close(one(*inputs), eager(*inputs), rtol=0, atol=0)
    return program


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.lstm, self.gru, self.head = nn.Embedding(9, 8), nn.LSTM(8, 8), nn.GRU(8, 8), nn.Linear(8, 3)

    def forward(self, ids):
        return self.head(self.gru(self.lstm(self.table(ids))[0])[0])


@pytest.mark.parametrize("config", ["default", "float16", "per_channel"])
def test_dynamic_quantisation(config):
    settings = dict.fromkeys([nn.Linear, nn.LSTM, nn.GRU], getattr(quantization, f"{config}_dynamic_qconfig"))
    settings[nn.Embedding] = quantization.float_qparams_weight_only_qconfig
    agrees_exactly(quantization.quantize_dynamic(Tagger().eval(), settings), torch.randint(9, (5, 2)))


def test_static_quantisation():
    layers = nn.Conv2d(2, 4, 3, 2, 1), nn.ReLU(), nn.ConvTranspose2d(4, 4, 2, 2), nn.Flatten(2), nn.Conv1d(4, 4, 3, 4)
    net = nn.Sequential(quantization.QuantStub(), *layers, nn.Linear(16, 3), quantization.DeQuantStub()).eval()
    net.qconfig = quantization.default_qconfig
    net, x = quantization.prepare(net), torch.randn(2, 2, 8, 8)
    net(x)
    agrees_exactly(quantization.convert(net), x)


def test_new_quantised_weights_are_not_ignored():
    first, second = (quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 4))) for _ in range(2))
    with pytest.raises(AttributeError, match="_packed_params"):
        ts.script(first).load_state_dict(second.state_dict())


class Holds(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = torch.jit.script(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)))

    def forward(self, x):
        return self.inner(x) * 2 if isinstance(self.inner, torch.jit.ScriptModule) else x


def test_a_torchscript_module_is_converted_and_shares_its_tensors():
    eager, x = Holds(), torch.randn(5, 4)
    inner, program = eager.inner, ts.script(eager)
    assert eager.inner is inner
    assert_close(reloaded(program)(x), eager(x))
    assert_close(program.state_dict(), eager.state_dict())
    program(x).square().sum().backward()
    assert all(parameter.grad is not None for parameter in eager.parameters())
    assert_close(ts.freeze(program)(x), eager.eval()(x))


def test_a_torchscript_module_with_a_python_hook_is_refused():
    eager = Holds()
    nn.Module.register_forward_hook(eager.inner, lambda module, inputs, output: -output)
    with pytest.raises(ts.CompileError, match="TorchScript"):
        ts.script(eager)


class Scaled(torch.Tensor):
    def __new__(cls, codes, scale):
        return torch.Tensor._make_wrapper_subclass(cls, codes.shape, dtype=scale.dtype)

    def __init__(self, codes, scale):
        self.codes, self.scale = codes, scale

    def __tensor_flatten__(self):
        return ["codes", "scale"], None

    @classmethod
    def __torch_function__(cls, function, classes, args=(), kwargs=None):
        if function is F.linear:
            x, weight, bias = args
            return F.linear(x, weight.codes.to(weight.dtype), bias)[..., : weight.shape[0]] * weight.scale
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, function, classes, args=(), kwargs=None):
        return Scaled(args[0].codes, args[0].scale) if function is torch.ops.aten.detach.default else NotImplemented


def test_a_tensor_that_wraps_others():
    eager, x = nn.Sequential(nn.Linear(4, 3)), torch.randn(2, 4)
    eager[0].weight = nn.Parameter(Scaled(torch.randint(-9, 9, (3, 4), dtype=torch.int8), torch.rand(3)), False)
    for program in ts.script(eager), reloaded(ts.script(eager)):
        assert_close(program(x), eager(x))
        assert_close(ts.freeze(program)(x), eager(x))
        for action in program.state_dict, program.double, lambda one=program: one.load_state_dict({}, strict=False):
            with pytest.raises(RuntimeError, match="wraps others"):
                action()
