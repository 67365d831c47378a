"""Frozen recurrent layers and cells against eager."""

import itertools

import pytest
import torch
from layer_checks import Lambda, check, frozen
from torch import nn

LAYERS = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn_tanh": nn.RNN, "rnn_relu": lambda *a, **k: nn.RNN(*a, "relu", **k)}
CELLS = {"lstm_cell": nn.LSTMCell, "gru_cell": nn.GRUCell, "rnn_tanh_cell": nn.RNNCell}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("depth, both_ways, batch_first, bias", [(1, 0, 1, 1), (3, 1, 0, 1), (2, 1, 1, 0)])
def test_layers(name, depth, both_ways, batch_first, bias):
    options = {"bidirectional": bool(both_ways), "batch_first": bool(batch_first), "bias": bool(bias)}
    model = Lambda(lambda self, x: self.layer(x), layer=LAYERS[name](7, 37, depth, **options))
    program = frozen(model, torch.randn(2, 2, 7))
    for sizes in [(1, 1), (5, 1), (1, 5), (70, 3), (3, 70), (230,)]:
        assert name not in check(program, model, torch.randn(*sizes, 7))
    assert name not in check(program, model, torch.randn(7, 4, 3).permute(2, 1, 0))


def test_a_state_is_carried_and_left_unchanged():
    model = Lambda(lambda self, x, h, c: self.layer(x, (h, c)), layer=nn.LSTM(8, 160, 2, dropout=0.5))
    x, h, c = torch.randn(4, 30, 8), torch.randn(2, 30, 160), torch.randn(2, 30, 160)
    program, before = frozen(model, x, h, c), (h.clone(), c.clone())
    assert "lstm" not in check(program, model, x, h, c)
    torch.testing.assert_close((h, c), before, rtol=0, atol=0)
    assert "lstm" in check(program, model, x, h.mT.contiguous().mT, c)


@pytest.mark.parametrize("name, bias", list(itertools.product(CELLS, (True, False))))
def test_cells(name, bias):
    model = Lambda(lambda self, x: self.cell(x, self.cell(x * 2)), cell=CELLS[name](5, 19, bias))
    program = frozen(model, torch.randn(2, 5))
    special = torch.tensor([[float("nan"), 0, 0, 0, 0], [float("inf"), 0, 0, 0, 0], [1e4, 0, 0, 0, 0]])
    for x in (torch.randn(5), torch.randn(9, 5), torch.randn(5, 4).t(), torch.randn(3, 8)[:, :5], special):
        assert name not in check(program, model, x)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_eager_does_the_rest():
    projecting = Lambda(lambda self, x: self.layer(x), layer=nn.LSTM(4, 8, proj_size=3))
    x = torch.randn(3, 2, 4)
    assert "lstm" in check(frozen(projecting, x), projecting, x)

    model = Lambda(lambda self, x, h: self.cell(x, h), cell=nn.GRUCell(4, 8))
    x, h = torch.randn(2, 4, requires_grad=True), torch.randn(2, 8)
    program = frozen(model, x, h)
    torch.testing.assert_close(*(torch.autograd.grad(f(x, h).sum(), x) for f in (program, model)))
    for wrong in [(torch.randn(2, 5), h), (torch.randn(3, 4), h), (torch.randn(2, 4), h.double())]:
        with pytest.raises(RuntimeError):
            program(*wrong)
