"""A whole step of training in one saved program."""

import pytest
import torch
from assembly import reloaded
from processes import runner
from safetensors.torch import load_file, save_file
from torch import nn, optim
from torch.optim import lr_scheduler
from torch.testing import assert_close

import torchscribe as ts


class Step(nn.Module):
    def __init__(self, optimizer, schedule):
        super().__init__()
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))
        self.optimizer = optimizer(self.net.parameters())
        self.schedule = schedule and schedule(self.optimizer)

    def forward(self, x, y):
        self.optimizer.zero_grad()
        loss = nn.functional.cross_entropy(self.net(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(self.net.parameters(), 0.5)
        self.optimizer.step()
        if self.schedule:
            self.schedule.step()
        return loss.detach()


CASES = {
    "sgd": (lambda p: optim.SGD(p, 0.1, momentum=0.9, nesterov=True), lambda o: lr_scheduler.StepLR(o, 2)),
    "adamw": (lambda p: optim.AdamW(p, 0.05), lambda o: lr_scheduler.CosineAnnealingLR(o, 10)),
    "adam_foreach": (lambda p: optim.Adam(p, 0.05, foreach=True), None),
    "rmsprop": (lambda p: optim.RMSprop(p, 0.05), lambda o: lr_scheduler.LambdaLR(o, lambda step: 0.9**step)),
    "adagrad": (lambda p: optim.Adagrad(p, 0.05), None),
}


@pytest.mark.parametrize("name", CASES)
def test_training_goes_on_after_saving(name):
    eager, program = Step(*CASES[name]), ts.script(Step(*CASES[name]))
    for rows in 4, 9, 2, 5, 3, 6:
        x, y = torch.randn(rows, 4), torch.randint(3, (rows,))
        assert_close(program(x, y), eager(x, y))
        assert_close(program.state_dict(), eager.state_dict())
        program = reloaded(program) if rows % 2 else program


class Epoch(Step):
    @torch.enable_grad()
    def forward(self, x, y):
        losses = [Step.forward(self, *batch) for batch in zip(x, y)]
        return torch.stack(losses), self.net[0].weight.detach()


@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_training_runs_with_no_python(tmp_path, name):
    inputs = {"x": torch.randn(6, 5, 4), "y": torch.randint(3, (6, 5))}
    ts.save(ts.script(Epoch(*CASES[name])), tmp_path / "step.scribe")
    save_file(inputs, tmp_path / "in.safetensors")
    done = runner(tmp_path, "step.scribe", "--inputs", "in.safetensors", "--outputs", "out.safetensors")
    assert done.returncode == 0, done.stderr
    found = load_file(tmp_path / "out.safetensors")
    assert_close((found["output.0"], found["output.1"]), Epoch(*CASES[name])(**inputs))
