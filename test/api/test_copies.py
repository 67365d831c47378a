"""Copying and pickling a compiled module or function, and using one in other processes."""

import copy
import dataclasses
import gc
import inspect
import io
import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from assembly import reloaded
from torch import nn

import torchscribe as ts


class Net(nn.Module):
    _version = 3

    def __init__(self):
        super().__init__()
        # Before a norm, the gradient of a bias would be nothing but rounding.
        self.body = nn.Sequential(nn.Linear(4, 4, bias=False), nn.BatchNorm1d(4), nn.Linear(4, 4))
        self.body[2].weight = self.body[0].weight
        self.calls = 0
        self.means = [torch.zeros(4)]

    def forward(self, x, scale: float = 2.0):
        self.calls += 1
        self.means.append(x.detach().mean(0))
        return self.body(x - self.means[-2]) * scale

    @ts.export
    def count(self) -> int:
        return self.calls


def through_torch_save(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False, **options)


COPIES = {"deepcopy": copy.deepcopy, "pickle": lambda v: pickle.loads(pickle.dumps(v)), "save": through_torch_save}
FORMS = {"scripted": lambda program: program, "loaded": reloaded, "frozen": ts.freeze}
every_copy = pytest.mark.parametrize("duplicate", COPIES.values(), ids=COPIES)


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(5, 4)


def step(model, optimizer, x):
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()


@every_copy
@pytest.mark.parametrize("form", FORMS)
def test_copy_has_the_same_state_and_then_its_own(duplicate, form, x):
    eager = Net().train(form != "frozen")
    program = FORMS[form](ts.script(copy.deepcopy(eager)))
    program(x), eager(x)
    twin = duplicate(program)
    with torch.no_grad():
        program.body[0].weight.zero_()
        program.means[-1].zero_()
    program.train(not program.training)(x)

    assert twin.body[0].weight is twin.body[2].weight and isinstance(twin.body[0].weight, nn.Parameter)
    assert twin.body[0].weight.requires_grad == (form != "frozen")
    torch.testing.assert_close(twin(x + 1), eager(x + 1))
    torch.testing.assert_close((twin.state_dict(), twin.means), (eager.state_dict(), eager.means))
    assert (twin.count(), program.count(), len(program.means)) == (2, 2, 3)
    with torch.no_grad():
        assert twin.graph_for(x) == program.train(twin.training).graph_for(x)


@every_copy
def test_copy_stays_tied_to_what_is_copied_with_it(duplicate, x):
    eager = Net()
    program = ts.script(copy.deepcopy(eager))
    optimizer, reference = (torch.optim.Adam(model.parameters()) for model in (program, eager))
    step(program, optimizer, x), step(eager, reference, x)
    count, part, twin, optimizer = duplicate((program.count, program.body, program, optimizer))
    step(twin, optimizer, x), step(eager, reference, x)
    torch.testing.assert_close(twin.state_dict(), eager.state_dict())
    assert part is twin.body and (count(), program.count()) == (2, 1)


def negate(module, arguments, result):
    return -result


@pytest.mark.parametrize("duplicate", [*COPIES.values(), copy.copy], ids=[*COPIES, "copy"])
def test_hooks_and_added_attributes_come_along(duplicate, x):
    eager = Net()
    program = ts.script(copy.deepcopy(eager))
    program.register_forward_hook(negate)
    program.body.label = "best"
    twin = duplicate(program)
    torch.testing.assert_close(twin(x), -eager(x))
    assert twin.body.label == "best"


def test_shallow_copy_shares_tensors_only(x):
    program = reloaded(ts.script(Net()))
    twin = copy.copy(program)
    assert twin.body[0].weight is program.body[0].weight
    twin.eval()(x)
    twin.double()
    assert (twin.calls, program.calls, len(program.means), program.training) == (1, 0, 1, True)
    assert program.body[0].weight.dtype == torch.float32


def test_torch_load_maps_the_device():
    twin = through_torch_save(ts.script(Net()), map_location="meta")
    assert twin.body[0].weight.is_meta and twin.means[0].is_meta


class Partly(nn.Linear):
    @ts.ignore
    def offset(self) -> torch.Tensor:
        return self.bias * 10

    def forward(self, x):
        return super().forward(x) + self.offset()


def test_ignored_method_of_a_copy_uses_the_copys_weights(x):
    eager = Partly(4, 4)
    program = ts.script(copy.deepcopy(eager))
    first = copy.deepcopy(program)
    second = copy.deepcopy(first)
    nn.init.ones_(program.bias), nn.init.ones_(first.bias)
    torch.testing.assert_close(second(x), eager(x))
    with pytest.raises(ts.ArchiveError, match="offset, which only Python can run"):
        pickle.dumps(program)


@ts.ignore
def in_python(x):
    return torch.from_numpy(x.numpy() + 1)


@ts.script
def partly(x):
    return in_python(x)


def test_functions_copy_as_themselves_and_pickle_without_source(x):
    function = ts.script(lambda x, by=2: x * by)
    assert copy.copy(function) is function and copy.deepcopy(function) is function
    twin = COPIES["pickle"](function)
    torch.testing.assert_close(twin(x, by=3), x * 3)
    assert (twin.__name__, str(inspect.signature(twin))) == ("<lambda>", "(x, by=2)")
    assert COPIES["pickle"](partly) is partly


@pytest.mark.parametrize("form", FORMS)
def test_state_dict_has_eagers_versions_and_complaints(form, x):
    eager = Net().eval()
    program = FORMS[form](ts.script(Net().eval()))
    assert program.state_dict()._metadata == eager.state_dict()._metadata
    assert str(inspect.signature(program.forward)) == "(x, scale=2.0)"

    wrong = eager.state_dict() | {"extra": torch.ones(1)}
    del wrong["body.2.bias"]
    assert program.load_state_dict(wrong, strict=False) == (["body.2.bias"], ["extra"])
    with pytest.raises(RuntimeError, match=r'(?s)Missing key.*"body.2.bias".*Unexpected key.*"extra"'):
        program.load_state_dict(wrong)
    with pytest.raises(RuntimeError, match="size mismatch for body.2.bias"):
        program.load_state_dict(eager.state_dict() | {"body.2.bias": torch.ones(9)})

    program(x)
    program.means, doubles = [torch.zeros(4)], eager.double().state_dict()
    program.load_state_dict(doubles, assign=True)
    assert program.body[2].bias.data_ptr() == doubles["body.2.bias"].data_ptr()
    torch.testing.assert_close(program(x.double()), eager(x.double()))


def test_module_built_on_the_meta_device_takes_its_weights_later(x):
    eager = Net()
    with torch.device("meta"):
        model = Net()
    model.means = [torch.zeros(4)]
    program = ts.script(model)
    program.load_state_dict(copy.deepcopy(eager.state_dict()), assign=True)
    torch.testing.assert_close(program(x), eager(x))


@pytest.mark.parametrize("convert", [nn.Module.double, lambda model: model.to("meta").to_empty(device="cpu")])
def test_conversion_keeps_a_tie_if_it_does_in_eager(convert):
    program, eager = convert(reloaded(ts.script(Net()))), convert(Net())
    assert (program.body[0].weight is program.body[2].weight) == (eager.body[0].weight is eager.body[2].weight)
    assert program.body[0].weight.is_cpu and program.body[2].weight.is_cpu


def test_weight_averaging_and_functional_call(x):
    eager = Net()
    results = []
    for model in (ts.script(copy.deepcopy(eager)), eager):
        average, optimizer = torch.optim.swa_utils.AveragedModel(model), torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            step(model, optimizer, x)
            average.update_parameters(model)
        halves = {name: parameter / 2 for name, parameter in model.named_parameters()}
        results.append((average(x), torch.func.functional_call(model, halves, (x,)), model.state_dict()))
    torch.testing.assert_close(*results)


@dataclasses.dataclass
class Batch:
    x: torch.Tensor


class OnBatches(nn.Linear):
    def forward(self, batch: Batch):
        return super().forward(batch.x)


def train_in_worker(program, x):
    step(program, torch.optim.SGD(program.parameters(), lr=0.1), Batch(x))


def train_through_a_spawned_worker():
    x, eager = torch.randn(5, 4), OnBatches(4, 2)
    program = reloaded(ts.script(eager)).share_memory()
    worker = torch.multiprocessing.get_context("spawn").Process(target=train_in_worker, args=(program, x))
    worker.start()
    train_in_worker(eager, x)
    worker.join()
    assert worker.exitcode == 0
    torch.testing.assert_close(program.state_dict(), eager.state_dict())


class WithSpareLayer(Net):
    def __init__(self):
        super().__init__()
        self.spare = nn.Linear(4, 4)

    def forward(self, x):
        return super().forward(self.spare(x).detach() if self.calls % 2 else self.spare(x))


def train_as_one_of_two_workers():
    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    for cls, options in ((Net, {}), (WithSpareLayer, {"find_unused_parameters": True})):
        torch.manual_seed(rank)  # each starts with other weights, and sees other data
        eager, batches = cls(), torch.randn(4, 8, 4)
        before = eager.body[0].weight.clone()
        models = eager, ts.script(copy.deepcopy(eager)), reloaded(ts.script(eager))
        for model in models:
            parallel = nn.parallel.DistributedDataParallel(model, **options)
            optimizer = torch.optim.SGD(parallel.parameters(), lr=0.1, momentum=0.9)
            for batch in batches:
                step(parallel, optimizer, batch)
        for model in models[1:]:
            torch.testing.assert_close(model.state_dict(), eager.state_dict())
            of_first = model.body[0].weight.detach().clone()
            torch.distributed.broadcast(of_first, 0)
            assert torch.equal(of_first, model.body[0].weight) and not torch.equal(of_first, before)
    print(f"worker {rank} agrees")
    torch.distributed.barrier()  # so that neither shuts down while Gloo's threads still hold a broadcast's tensor
    del parallel
    gc.collect()  # it holds the group, whose threads must end before Python does
    torch.distributed.destroy_process_group()


def run_this_file(*launcher, function):
    path = os.pathsep.join(str(folder) for folder in (Path(ts.__file__).parents[1], Path(__file__).parents[1]))
    environment = os.environ | {"PYTHONPATH": path, "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, *launcher, __file__, function.__name__]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_spawned_worker_trains_the_parents_shared_weights():
    run_this_file(function=train_through_a_spawned_worker)


def test_two_workers_under_torchrun_train_to_the_same_weights_as_eager():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = "--nproc-per-node=2", "--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"
    output = run_this_file("-m", "torch.distributed.run", *options, function=train_as_one_of_two_workers)
    assert "worker 0 agrees" in output and "worker 1 agrees" in output


if __name__ == "__main__":
    globals()[sys.argv[1]]()
