"""Operators that are differentiated together, beside all that eager's autograd lets a caller see and do."""

import concurrent.futures
import contextlib
import copy
import functools
import gc
import itertools
import threading

import pytest
import torch
import torch.nn.functional as F
from fuzzer.orders import Dropping
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import torchscribe as ts
from torchscribe import _C


def leaf(*shape, **options):
    return torch.randn(shape, **options).requires_grad_()


def outcome(use, function):
    torch.manual_seed(0)
    try:
        return use(function)
    except RuntimeError as error:
        words = [words for words in ("a second time", "inplace operation", "returned nan") if words in str(error)]
        return f"raised {words}"


def agrees(function, use, **tolerances):
    """What `use` makes of the compiled function, after checking that it makes the same of eager's."""
    got, want = outcome(use, ts.script(copy.deepcopy(function))), outcome(use, function)
    if isinstance(want, str) or isinstance(got, str):
        assert got == want
    else:
        torch.testing.assert_close(got, want, equal_nan=True, **tolerances)
    return got


def is_compiled(function):
    return hasattr(function, "graph_for")


def nodes_behind(*tensors):
    seen, waiting = set(), [tensor.grad_fn for tensor in tensors]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
    return sorted(node.name() for node in seen if "AccumulateGrad" not in node.name())


def gate(x, w):
    return (x @ w).sigmoid() * x.tanh() + 1


def test_a_region_is_one_node_whose_backward_is_fused():
    x, w = leaf(5, 3), leaf(3, 3)
    y = ts.script(gate)(x, w)
    assert nodes_behind(y) == ["FusedBackward"]
    slopes, fused, unfused = _C.count_fusion(lambda: torch.autograd.grad(y.sum(), (x, w)))
    assert fused and not unfused
    torch.testing.assert_close(slopes, torch.autograd.grad(gate(x, w).sum(), (x, w)))


def test_every_order_is_fused():
    x, w = leaf(4, 2, dtype=torch.float64), leaf(2, 2, dtype=torch.float64)
    got, want = ts.script(gate)(x, w), gate(x, w)
    for _ in range(4):
        got, want = (torch.autograd.grad(y, x, y, create_graph=True)[0] for y in (got, want))
        torch.testing.assert_close(got, want)
        assert "FusedBackward" in nodes_behind(got) and "TanhBackward0" not in nodes_behind(got)


@pytest.mark.parametrize("form", ["none", "tanh"])
def test_gelu_twice_with_huge_inputs(form):
    def use(f):
        x = torch.tensor([-1e30, -1e15, -40, -2, -0.5, 0, 0.7, 3, 1e10, 1e15, 1e25]).requires_grad_()
        (slope,) = torch.autograd.grad(f(x).sum(), x, create_graph=True)
        return slope, torch.autograd.grad(slope.sum(), x)

    agrees(lambda x: F.gelu(x, approximate=form) + 1, use)


def test_a_weights_gradient_is_row_major_in_every_order():
    def function(x, w, v):
        energy = (F.linear(x, w).tanh() @ v.t()).square().sum()
        return torch.autograd.grad(energy, x, create_graph=True)[0].square().sum()

    weights = leaf(4, 3), leaf(5, 4)
    assert all(g.is_contiguous() for g in torch.autograd.grad(ts.script(function)(leaf(6, 3), *weights), weights))


def test_one_plan_serves_other_sizes_and_broadcasts():
    def function(x, y):
        return (x * y)[..., 1:].reshape(x.size(0), -1).sin().mean(0)

    shapes = [((4, 3), (3,)), ((7, 5), (5,)), ((7, 5), (7, 1)), ((1, 2), (1, 2)), ((2, 3, 4), (3, 1)), ((5, 5), ())]

    def use(f):
        return [torch.autograd.grad(f(*xy).sum(), xy) for xy in ([leaf(*a), leaf(*b)] for a, b in shapes)]

    agrees(function, use)


@pytest.mark.parametrize("function", [gate, lambda x, w: x * 2 + w])
@pytest.mark.parametrize("retains", [False, True])
def test_second_backward_needs_a_retained_graph(function, retains):
    def use(f):
        y = f(x := leaf(2, 2), leaf(2, 2)).sum()
        y.backward(retain_graph=retains), y.backward()
        return x.grad

    assert isinstance(agrees(function, use), str) != retains


def two_heads(x, a, b):
    shared = 2 - x + 1
    return (shared * a).sin(), (shared + b).cos(), (shared * a * b).exp()


@pytest.mark.parametrize("order", [(0,), (1,), (0, 1), (2, 0, 1), (0, 0)])
def test_each_output_reaches_and_frees_only_its_own(order):
    def use(f):
        inputs, calls = [leaf(3) for _ in range(3)], []
        outputs = f(*inputs)
        for index, tensor in enumerate([*inputs, *outputs]):
            tensor.register_hook(lambda g, index=index: calls.append(index))
        for index in order:
            outputs[index].sum().backward()
        return sorted(calls), [tensor.grad for tensor in inputs]

    agrees(two_heads, use)


@pytest.mark.parametrize("order", [(0,), (1, 0), (1, 1)])
def test_outputs_of_one_node_are_independent_too(order):
    def function(x):
        return x.sin() + 1, x.cos() + 1

    def use(f):
        outputs, calls = f(x := leaf(3)), []
        for index, tensor in enumerate(outputs):
            tensor.register_hook(lambda g, index=index: calls.append(index))
        for index in order:
            outputs[index].sum().backward()
        return calls, x.grad

    assert nodes_behind(*ts.script(function)(leaf(3))).count("FusedBackward") == 1
    agrees(function, use)


@pytest.mark.parametrize("viewed", [False, True])
def test_an_inner_value_that_is_returned_can_be_hooked_and_asked_about(viewed):
    def function(x, viewed: bool):
        inner = x.sin() * 2
        inner = inner.view(-1) if viewed else inner
        return inner, (inner.exp() * inner).sum()

    def use(f):
        inner, y = f(x := leaf(2, 3), viewed)
        asked = torch.autograd.grad(y, inner, retain_graph=True)
        inner.register_hook(lambda g: g * 3), inner.retain_grad()
        y.backward()
        return asked, inner.grad, x.grad

    agrees(function, use)


@pytest.mark.parametrize(("written", "raises"), [("x", False), ("bias", False), ("gain", True), ("y", True)])
@pytest.mark.parametrize("unseen", [False, True])
def test_a_write_matters_only_to_what_eager_saves(written, raises, unseen):
    def function(x, bias, gain):
        return ((x + bias).sin() * gain).exp()

    def use(f):
        tensors = {name: leaf(300) for name in ("x", "bias", "gain")}
        y = tensors["y"] = f(**tensors)
        total = y.sum()
        with torch.no_grad():
            (tensors[written].data if unseen else tensors[written]).add_(1)
        return torch.autograd.grad(total, tensors["x"])

    assert isinstance(agrees(function, use), str) == (raises and not unseen)


@pytest.mark.parametrize("index", [0, 1])
def test_a_recorded_pass_checks_only_what_it_reads(index):
    def function(x):
        outputs = (x + 1).sin() + 1, x.tanh()
        return outputs[0], outputs[1].mul_(x.cumsum(0))

    def use(f):
        (slope,) = torch.autograd.grad(f(x := leaf(3))[index].sum(), x, create_graph=True)
        return torch.autograd.grad(slope.sum(), x)

    assert isinstance(agrees(function, use), str) == bool(index)


def in_a_new_thread(work):
    """There the engine numbers its nodes from zero, as it does for a GPU, and so runs them in another order."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def two_layers(x, a, b):
    hidden = (x @ a).sin()
    return (hidden @ b).mul(hidden).cos() + 1


@pytest.mark.parametrize("record", [lambda work: work(), in_a_new_thread], ids=["here", "in_a_new_thread"])
@pytest.mark.parametrize("with_output", [False, True])
@pytest.mark.parametrize("passes", [1, 3])
def test_a_second_pass_takes_each_derivative_once(record, with_output, passes):
    def use(f):
        sources = [leaf(size, 3, dtype=torch.float64) for size in (5, 3, 3)]
        for _ in range(1000):  # so that this thread's numbers are the higher
            sources[0].neg()
        y = f(*sources)
        slopes = [record(lambda: torch.autograd.grad(y, sources[0], y.detach(), create_graph=True)[0])] * passes
        slopes[1:] = [torch.autograd.grad(y.sum(), sources[0], create_graph=True)[0] for _ in slopes[1:]]
        loss = sum(slope.square().sum() for slope in slopes) + (y.sum() if with_output else 0)
        with FlopCounterMode(display=False) as counter:
            curves = torch.autograd.grad(loss, sources)
        return curves, counter.get_total_flops()

    assert agrees(two_layers, use)[1] > 0


def test_terms_of_a_second_derivative_meet_before_an_infinite_slope():
    def use(f):
        y = f(x := torch.zeros(3, requires_grad=True), w := leaf(3))
        (slope,) = torch.autograd.grad(y.sum(), w, create_graph=True)
        return torch.autograd.grad(2 * slope.sum() - (y / w.detach()).sum(), x)

    assert agrees(lambda x, w: (x.sqrt() + 1) * w, use)[0].isposinf().all()


def test_a_second_pass_reaches_only_what_the_first_has_read():
    def use(f):
        inputs, calls = [leaf(3) for _ in range(3)], []
        (slope,) = torch.autograd.grad(f(*inputs).sum(), inputs[0], create_graph=True)
        for index, tensor in enumerate(inputs):
            tensor.register_hook(lambda g, index=index: calls.append(index))
        slope.sum().backward()
        return sorted(calls)

    assert agrees(lambda x, w, bias: (x * w).sin() + bias, use) == [0, 1]


def test_a_second_pass_that_names_an_output_which_it_does_not_reach():
    def use(f):
        y = f(x := leaf(5, 3), a := leaf(3, 3), leaf(3, 3))
        torch.autograd.grad(y.sum(), x, create_graph=True)[0].sum().backward(inputs=[y, a])
        return a.grad

    agrees(two_layers, use, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("retains", [False, True])
def test_a_second_pass_uses_up_the_steps_that_it_takes(retains):
    def use(f):
        y = f(x := leaf(5, 3), leaf(3, 3), leaf(3, 3)).sum()
        torch.autograd.grad(y, x, create_graph=True)[0].sum().backward(retain_graph=retains)
        return torch.autograd.grad(y, x)

    assert isinstance(agrees(two_layers, use), str) != retains


def test_a_second_pass_frees_what_was_saved():
    x = leaf(5, 3) * 1
    memory, y = StorageWeakRef(x.untyped_storage()), ts.script(two_layers)(x, a := leaf(3, 3), leaf(3, 3))
    del x
    loss = torch.autograd.grad(y.sum(), a, create_graph=True)[0].sum()
    loss.backward()
    assert memory.expired()


def test_a_second_pass_that_fails_keeps_nothing_alive():
    x, a = leaf(5, 3) * 1, leaf(3, 3)
    memory, y = StorageWeakRef(x.untyped_storage()), ts.script(two_layers)(x, a, leaf(3, 3))
    loss = torch.autograd.grad(y.sum(), a, create_graph=True)[0].square().sum() + y.sum()
    y.register_hook(lambda g: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        torch.autograd.grad(loss, a, create_graph=True)
    del x, y, loss
    gc.collect()
    assert memory.expired()


@pytest.mark.parametrize("with_output", [False, True])
def test_a_second_pass_through_a_checkpoint(with_output):
    def use(f):
        y = checkpoint(f, *(sources := [leaf(5, 3), leaf(3, 3), leaf(3, 3)]), use_reentrant=False)
        (slope,) = torch.autograd.grad(y.sum(), sources[0], create_graph=True)
        return torch.autograd.grad(slope.square().sum() + (y.sum() if with_output else 0), sources)

    agrees(two_layers, use, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "function",
    [F.logsigmoid, torch.square, lambda x: F.gelu(x, approximate="tanh"), lambda x: x * F.mse_loss(x, x.detach() + 1)],
)
def test_third_derivatives_far_out(function):
    def use(f):
        x = torch.tensor([[-1000, -10, 0.5], [2, 10, 40]], dtype=torch.float64, requires_grad=True)
        results = [f(x)]
        for first in (1, 1, torch.inf):
            seed = torch.tensor([[1, 2], [first, 3], [4, 5]], dtype=torch.float64).t()
            results += torch.autograd.grad(results[-1], x, seed, create_graph=True)
        return [(result, result.sign(), result.stride()) for result in results[1:]]

    agrees(lambda x: function(x * 1) * 3, use)


def test_inference_mode_records_nothing_whatever_the_grad_mode():
    x, w = leaf(2, 3), leaf(3, 3)
    with torch.inference_mode(), torch.enable_grad():
        assert ts.script(gate)(x, w).requires_grad is gate(x, w).requires_grad is False


@pytest.mark.parametrize(
    "saves_its_result",
    [torch.sigmoid, lambda x: x.amax(0), lambda x: x ** torch.ones(3), lambda x: F.elu_(x), lambda x: F.leaky_relu_(x)],
)
@pytest.mark.parametrize("inside", [False, True])
def test_overwriting_a_saved_result_raises_in_backward(saves_its_result, inside):
    def function(x):
        y = saves_its_result(x * 2)
        return y.mul_(3) + 1 if inside else y

    assert agrees(function, lambda f: f(leaf(2, 3)).add_(1).sum().backward()) == "raised ['inplace operation']"


@pytest.mark.parametrize(
    "function",
    [lambda x, w: (w / x.abs(), w), lambda x, w: (w * (x + x).clamp(-1, 1), x * x), lambda x, w: (w * x.sin(), w)],
    ids=["for_another_source", "for_another_result", "one_step_back"],
)
def test_a_pass_does_not_need_what_eager_saved_only_for_another(function):
    def use(f):
        x, w = leaf(2, 3) + 1, leaf(2, 3)
        result, _ = f(x, w)
        x.mul_(2)
        return torch.autograd.grad(result.sum(), w)

    assert not isinstance(agrees(function, use), str)


def test_a_row_whose_base_has_been_written_can_still_be_compared():
    def function(x, w):
        for row in x:
            x.add_(w.masked_fill(x >= row, 3))
        return x

    assert not isinstance(agrees(function, lambda f: f(torch.randn(4, 3), leaf(4, 3))), str)


def test_results_can_be_written_and_keep_their_versions():
    def function(x, w):
        return F.linear(x, w, w[0]), (x + 1).mul_(2).add_(x)

    def use(f):
        first, second = f(x := leaf(2, 4, 3), leaf(3, 3))
        version = second._version
        (first.mul_(2).sum() + second.relu_().sum()).backward()
        return version, x.grad

    agrees(function, use)


def test_equal_gradients_share_no_memory():
    def function(x, a, b):
        return (x + a + b).sin()

    def use(f):
        a, b = leaf(4), leaf(4)
        for _ in range(2):
            f(torch.randn(1, 4), a, b).sum().backward()
        return a.grad, b.grad, a.grad.data_ptr() == b.grad.data_ptr()

    assert not agrees(function, use)[2]


def test_saved_tensor_hooks_hold_all_that_is_saved():
    store = []

    def pack(tensor):
        store.append(tensor.clone())
        return len(store) - 1

    x, w = leaf(5, 3), leaf(3, 3)
    want, copied = torch.autograd.grad(gate(x, w).sum(), (x, w)), x.clone()
    with torch.autograd.graph.saved_tensors_hooks(pack, store.__getitem__):
        y = ts.script(gate)(copied, w)
    copied.data.zero_()
    assert "FusedBackward" in nodes_behind(y)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), (x, w)), want)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("context", [contextlib.nullcontext, torch.autograd.detect_anomaly])
@pytest.mark.filterwarnings("ignore:Anomaly")
def test_checkpoint_around_and_inside(reentrant, context):
    def function(x, w):
        return checkpoint(gate, x.cos(), w, use_reentrant=reentrant).square() * x

    def use(f):
        y = checkpoint(f, x := leaf(5, 3), w := leaf(3, 3), use_reentrant=reentrant)
        with context():
            y.sum().backward()
        return x.grad, w.grad

    agrees(function, use)


@pytest.mark.filterwarnings("ignore:Anomaly", "ignore:Error detected")
def test_anomaly_mode_sees_a_nan_that_is_masked_later():
    def function(x):
        return torch.where(x > 0, x, 0).sqrt() * 0

    def use(f):
        with torch.autograd.detect_anomaly():
            f(torch.zeros(2, requires_grad=True)).sum().backward()

    assert agrees(function, use) == "raised ['returned nan']"


def test_grad_dtype_is_what_uses_add_up_in():
    def function(x, w):
        return (x * w).sum() + (w * 0.001).sum()

    def use(f):
        w = leaf(4, dtype=torch.bfloat16)
        w.grad_dtype = torch.float32
        f(torch.ones(4), w).backward()
        return w.grad

    assert agrees(function, use, rtol=0, atol=0).dtype == torch.float32


def test_backward_runs_under_vmap_and_dispatch_modes():
    class Counting(TorchDispatchMode):
        calls = 0

        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            self.calls += 1
            return operator(*args, **(kwargs or {}))

    def use(f):
        y = f(x := leaf(2, 3), leaf(3, 3))
        rows = torch.autograd.grad(y, x, torch.randn(4, 2, 3), is_grads_batched=True, retain_graph=True)
        with Counting() as mode:
            slope = torch.autograd.grad(y, x, y)
        return rows, slope, mode.calls > 3

    agrees(gate, use)


def test_backward_frees_what_was_saved():
    x = leaf(5, 3) * 1
    memory, y = StorageWeakRef(x.untyped_storage()), ts.script(gate)(x, leaf(3, 3))
    del x
    assert not memory.expired()
    y.sum().backward()
    assert memory.expired()


def test_a_result_in_the_state_keeps_no_program_alive():
    class Remembers(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.last = nn.Linear(3, 3), torch.zeros(3)

        def forward(self, x):
            self.last = self.layer(x).tanh()
            return self.last

    program = ts.script(Remembers())
    memory = StorageWeakRef(program(leaf(3)).untyped_storage())
    del program
    gc.collect()
    assert memory.expired()


def test_a_long_chain_is_taken_apart_without_recursion():
    def function(x, steps: int):
        for _ in range(steps):
            x = x.sin() * x
        return x

    assert ts.script(function)(leaf(1), 200_000).requires_grad


def test_threads_share_a_region():
    program, failures = ts.script(gate), []

    def work(rows):
        x, w = leaf(rows, 3, dtype=torch.float64), leaf(3, 3, dtype=torch.float64)
        for _ in range(50):
            got, want = (torch.autograd.grad(f(x, w).sum(), w)[0] for f in (program, gate))
            failures.extend([rows] * (not torch.allclose(got, want)))

    threads = [threading.Thread(target=work, args=(rows,)) for rows in (1, 2, 3, 9)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert failures == []


# autograd.grad inside a program


def energy_and_force(x, w, other, keeps: bool):
    energy = (F.silu(x @ w) * other).sum()
    return energy, -torch.autograd.grad(energy, x, create_graph=keeps)[0]


@pytest.mark.parametrize("keeps", [False, True])
def test_gradient_inside_is_plain_code(keeps):
    def use(f):
        energy, force = f(leaf(5, 3), w := leaf(3, 3), torch.randn(3), keeps)
        return force, force.requires_grad, outcome(lambda _: torch.autograd.grad(energy + force.sum(), w), f)

    got, want = (outcome(use, f) for f in (ts.script(energy_and_force), energy_and_force))
    torch.testing.assert_close(got[: 2 + keeps], want[: 2 + keeps])
    assert keeps or got[2] == want[2] == "raised ['a second time']"
    with torch.profiler.profile() as profile:
        ts.script(energy_and_force)(leaf(5, 3), leaf(3, 3), torch.randn(3), keeps)
    assert not [event.name for event in profile.events() if "Backward" in event.name]


@pytest.mark.parametrize("way", ["through another input", "as another input", "hooked", "retained"])
def test_gradient_inside_sees_what_lies_outside(way):
    def use(f):
        x = leaf(3, 3) * 1
        w = {"through another input": x.exp(), "as another input": x}.get(way, leaf(3, 3))
        if way == "hooked":
            x.register_hook(lambda g: g * 2)
        if way == "retained":
            x.retain_grad()
        return f(x, w, torch.randn(3), True), x.grad if way == "retained" else None

    agrees(energy_and_force, use)


def test_gradient_inside_keeps_the_facts_of_the_function():
    def function(x):
        x = x.detach().requires_grad_()
        slope = torch.autograd.grad(x.cumsum(0).square().sum(), x)[0]
        return slope if x.dim() == 1 else slope.flip(1)

    assert "flip" not in str(ts.script(function).graph_for(torch.randn(3)))


# Layers


def gradients(*shapes, twice=False):
    def use(module):
        inputs = [leaf(*shape) for shape in shapes]
        sources, y = [*inputs, *(module.parameters() if isinstance(module, nn.Module) else ())], module(*inputs)
        assert not is_compiled(module) or "FusedBackward" in nodes_behind(y)
        slopes = torch.autograd.grad(y, sources, torch.randn(y.shape), create_graph=twice)
        if twice:
            slopes = torch.autograd.grad(sum(slope.square().sum() for slope in slopes), sources, materialize_grads=True)
        return y.stride(), [slope / max(slope.abs().max(), 1) for slope in (y, *slopes)]

    return use


@pytest.mark.parametrize("shape", [(1, 7), (3, 64), (2, 50, 33), (700, 1), (3000, 16), (40, 1100), (5,)])
@pytest.mark.parametrize("outputs", [1, 32, 70])
def test_linear_layers(shape, outputs):
    agrees(nn.Linear(shape[-1], outputs), gradients(shape), rtol=0, atol=3e-6)


@pytest.mark.parametrize("shapes", [((4,), (4,)), ((2, 3, 4), (4,)), ((4,), (2, 4, 3)), ((2, 1, 3, 4), (5, 4, 17))])
def test_products(shapes):
    agrees(lambda a, b: -a @ b, gradients(*shapes, twice=True))


@pytest.mark.parametrize(
    "equation",
    [*"ab,bc->ac ab,bc->ca ca,cab->cab dbc,dca->dba acbd,cbefd->abef eda,eca->ecd".split(), "ab,ab->"]
    + ["abc,d->db", "...ab,b...->...a", "ab,acbd->adc"],
)
@pytest.mark.parametrize("single", ["", "a", "b", "c"])
def test_contractions_keep_eagers_order_in_memory(equation, single):
    sizes = dict(zip(".abcdef", (2, 3, 4, 5, 2, 3, 2))) | {single: 1}
    shapes = [[sizes[label] for label in part.replace("...", ".")] for part in equation.split("->")[0].split(",")]

    def use(f):
        y = f(*(leaf(*shape) for shape in shapes))
        return [stride for stride, size in zip(y.stride(), y.shape) if size > 1], gradients(*shapes, twice=True)(f)[1]

    agrees(lambda a, b: torch.einsum(equation, a, b), use, rtol=0, atol=1e-5)


@pytest.mark.parametrize("dims", [0, 1, ([2, 0], [0, 2]), ([1], [1])])
def test_tensordot(dims):
    agrees(lambda a, b: torch.tensordot(a.transpose(0, 1), b, dims).sin(), gradients((1, 3, 4), (4, 3, 1), twice=True))


@pytest.mark.parametrize("shape", [(1, 6, 1, 1), (3, 6, 1, 1), (2, 6, 7, 7), (1, 6, 12, 37), (2, 6, 60, 56)])
@pytest.mark.parametrize(
    "options",
    [(9, 1), (9, 1, 2), (4, 3, 1, 1), (6, 3, 1, 1, 1, 6), (6, 5, 2, 2, 1, 6), (6, (1, 3), (3, 2), (0, 2), 1, 6)],
    ids=str,
)
def test_convolutions(shape, options):
    agrees(nn.Conv2d(6, *options), gradients(shape), rtol=0, atol=1e-5)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_convolution_block_twice(layout):
    norm, pool = nn.BatchNorm2d(4).eval(), nn.AdaptiveAvgPool2d(1)
    block = nn.Sequential(nn.Conv2d(4, 4, 3, 2, 1, groups=4), norm, nn.Hardswish(True), nn.Conv2d(4, 5, 1), pool)
    agrees(block.to(memory_format=layout), gradients((2, 4, 9, 8), twice=True))


def test_an_infinite_pixel_reaches_only_the_taps_that_meet_it():
    def use(module):
        x = torch.randn(1, 2, 25, 25)
        x[0, 0, 2, 0] = torch.inf
        return torch.autograd.grad(module(x), module.weight, torch.rand(1, 2, 23, 23))

    assert agrees(nn.Conv2d(2, 2, 3, groups=2), use)[0][0, 0, :, 1:].isfinite().all()


def messages(h, weights, edges):
    return torch.zeros_like(h).index_add(0, edges[0], h[edges[1]] * weights).square()


@pytest.mark.parametrize("shape", [(50,), (50, 3), (300, 20), (300, 2, 32)])
def test_scatters_take_their_producer_and_repeat_exactly(shape):
    h, weights, edges = leaf(*shape), leaf(4000, *shape[1:]), torch.randint(shape[0], (2, 4000))
    program, threads = ts.script(messages), torch.get_num_threads()

    def slopes(f):
        return torch.autograd.grad(f(h, weights, edges).sum(), (h, weights))

    with torch.profiler.profile() as profile:
        got = slopes(program)
    assert not {event.name for event in profile.events()} & {"aten::index_add", "aten::index_put", "aten::index"}
    torch.testing.assert_close(got, slopes(messages), rtol=1e-4, atol=1e-3)
    try:
        torch.set_num_threads(1)
        assert all(map(torch.equal, got, slopes(program)))
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize(("side", "position"), [(0, 9), (0, -1), (1, 9), (1, -10)])
def test_a_position_out_of_range_raises_eagers_error(side, position):
    inputs = leaf(9, 16), leaf(5, 16), torch.zeros(2, 5, dtype=torch.long)
    inputs[2][side, 3] = position
    with pytest.raises((IndexError, RuntimeError)) as eager:
        messages(*inputs)
    with pytest.raises(eager.type):
        ts.script(messages)(*inputs)


def test_short_dimensions_are_taken_apart():
    def function(a, b):
        sides = (torch.minimum(a[:, None], b[None]) - 0.1).clamp(min=0)
        return (sides[..., 0] * sides[..., 1]).mean(1)

    agrees(function, gradients((90, 2), (80, 2), twice=True))
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
        ts.script(function)(leaf(90, 2), leaf(80, 2))
    assert sorted(sizes) == [80, 80, 90, 90, 160, 180]  # the inputs, and a snapshot of each column


@pytest.mark.parametrize("inside", [False, True])
def test_a_part_that_is_not_taken_still_gives_nan_for_an_infinite_slope(inside):
    def function(a, b):
        first = (a[:, None] * b[None]).sqrt()[..., 0].sum()
        return torch.autograd.grad(first, a)[0] if inside else first

    def use(f):
        a, b = torch.ones(90, 2), torch.ones(80, 2)
        a[3, 1] = 0
        result = f(a.requires_grad_(), b)
        return result if inside else torch.autograd.grad(result, a)[0]

    assert agrees(function, use).isnan().sum() == 1


# Training


def test_autocast_keeps_its_casts_of_weights():
    def use(module):
        with torch.autocast("cpu"):
            first = module(x := torch.randn(4, 3))
            module[0].weight.data.zero_()
            second = module(x)
        assert not is_compiled(module) or "FusedBackward" in nodes_behind(second)
        return first, second, torch.autograd.grad((first + second).sum(), list(module.parameters()))

    agrees(nn.Sequential(nn.Linear(3, 8), nn.GELU(), nn.LayerNorm(8)), use, rtol=2e-2, atol=2e-2)


class Transformer(nn.Module):
    def __init__(self, words=23, width=32):
        super().__init__()
        self.embed, self.read = nn.Embedding(words, width), nn.Linear(width, words)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(4))
        self.mixes = nn.ModuleList(nn.Linear(width, 3 * width) for _ in range(2))
        self.feeds = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 64), nn.GELU(), nn.Linear(64, width), nn.Dropout(0.1)) for _ in range(2)
        )

    def forward(self, ids):
        x, future = self.embed(ids[:, :-1]), torch.ones(ids.size(1) - 1, ids.size(1) - 1).triu(1) > 0
        for index, (mix, feed) in enumerate(zip(self.mixes, self.feeds)):
            q, k, v = mix(self.norms[2 * index](x)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4).unbind()
            weights = (q @ k.mT / 8**0.5).masked_fill(future, -torch.inf).softmax(-1)
            x = x + (weights @ v).transpose(1, 2).flatten(2)
            x = x + feed(self.norms[2 * index + 1](x))
        return F.cross_entropy(self.read(x).flatten(0, 1), ids[:, 1:].flatten())


@pytest.mark.parametrize(("autocast", "tolerance"), [(False, 1e-4), (True, 2e-2)])
def test_200_steps_follow_eagers_loss_curve(autocast, tolerance):
    def use(module):
        optimizer, losses = torch.optim.AdamW(module.parameters(), 1e-3), []
        for _ in range(200):
            ids = (torch.randint(23, (8, 1)) + torch.randint(1, 4, (8, 1)) * torch.arange(13)) % 23
            with torch.autocast("cpu", enabled=autocast):
                loss = module(ids)
            assert not is_compiled(module) or "GeluBackward0" not in nodes_behind(loss)
            optimizer.zero_grad(), loss.backward(), optimizer.step()
            losses.append(loss.item())
        return torch.tensor(losses)

    torch.manual_seed(0)
    losses = agrees(Transformer(), use, rtol=tolerance, atol=0)
    assert losses[-1] < losses[0] / 2


def test_third_derivatives_of_a_layer_norm_are_eagers():
    def use(function):
        x, weight = leaf(3, 4), leaf(4)
        result = function(x, weight)
        for _ in range(3):
            result, of_weight = torch.autograd.grad(result.sin().sum(), (x, weight), create_graph=True)
        return result, of_weight

    agrees(lambda x, weight: F.layer_norm(x * 2, (4,), weight + 1).cos(), use, rtol=1e-4, atol=1e-3)


def in_each_order(*shape):
    """Row-major, with the last two dimensions swapped in memory, and with gaps."""
    swapped = torch.randn(*shape[:-2], shape[-1], shape[-2]).mT if len(shape) > 1 else torch.randn(shape)
    return torch.randn(shape), swapped, torch.randn(*shape[:-1], 2 * shape[-1])[..., ::2]


@pytest.mark.parametrize(
    ("function", "left", "right"),
    [
        (lambda a, b: (a * 2) @ b, (5, 4), (4, 3)),
        (lambda a, b: a[:, None] @ b, (5, 4), (4, 3)),
        (lambda a, b: a @ b, (5, 4), (4,)),
        (lambda a, b: a @ b, (4,), (2, 4, 3)),
        (lambda a, b: a @ b, (2, 5, 4), (4, 3)),
        (lambda a, b: a @ b, (5, 4), (2, 4, 3)),
        (lambda a, b: a @ b, (1, 5, 4), (2, 4, 3)),
        (lambda a, b: a @ b, (2, 5, 4), (1, 4, 3)),
        (lambda a, b: F.linear(a, b), (2, 5, 4), (3, 4)),
        (lambda a, b: torch.tensordot(a, b, ([2, 0], [0, 1])), (2, 5, 4), (4, 2, 3)),
        (lambda a, b: torch.einsum("ab,cb->ac", a, b), (5, 4), (3, 4)),
        (lambda a, b: torch.einsum("ab,cb->ca", a, b), (5, 4), (3, 4)),
        (lambda a, b: torch.einsum("zij,zi->zj", a, b), (2, 5, 4), (2, 5)),
        (lambda a, b: torch.einsum("zi,zij->jz", b, a), (2, 5, 4), (2, 5)),
        (lambda a, b: torch.einsum("ab,ac->bac", a, a) * b, (5, 4), (4,)),
        (lambda a, b: F.logsigmoid(a) @ b, (5, 4), (4, 3)),
        (lambda a, b: a * F.mse_loss(a, b), (5, 4), (5, 4)),
        (lambda a, b: a / b.norm(dim=1, keepdim=True), (5, 4), (5, 4)),
        (lambda a, b: F.rms_norm(a, (4,), b), (5, 4), (4,)),
        (lambda a, b: F.batch_norm(a, b.detach(), b.detach().abs(), b), (5, 4), (4,)),
        (lambda a, b: a.sin() * a[:, -1:] + b, (5, 4), (5, 4)),
        (lambda a, b: a.sin() * b + a.cumsum(0), (5, 4), (5, 4)),
        (lambda a, b: a[:9] + b[:, :9], (5, 4), (5, 4)),
    ],
)
def test_gradients_have_eagers_strides(function, left, right):
    def shifted(a, b):
        return function(a, b) + 1 + 1

    def strides(function):
        found = []
        for a, b in itertools.product(in_each_order(*left), in_each_order(*right)):
            result = function(a.requires_grad_(), b.requires_grad_())
            assert result.grad_fn.name().startswith("Fused") == is_compiled(function)
            for seed in (*in_each_order(*result.shape), torch.ones(()).expand(result.shape)):
                found += [x.squeeze().stride() for x in torch.autograd.grad(result, (a, b), seed, retain_graph=True)]
        return found

    assert strides(ts.script(shifted)) == strides(shifted)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a * a[-1, 0] * b,
        lambda a, b: (a * b.sum(0) / 5).square(),
        lambda a, b: torch.minimum(a, b) * torch.tensordot(a, b[:, None] * b, 1),
        lambda a, b: F.layer_norm(a * 2, (4,), b, b),
        lambda a, b: F.batch_norm(a, b.detach(), b.detach().abs(), b, b) * 3,
    ],
)
def test_second_derivatives_have_eagers_strides(function):
    def use(function):
        found = []
        for a, first, second in itertools.product(*(in_each_order(5, 4) for _ in range(3))):
            sources = a.requires_grad_(), leaf(4)
            slopes = torch.autograd.grad(function(*sources) + 1, sources, first, create_graph=True)
            curves = torch.autograd.grad(slopes, sources, (second, torch.ones(4)), materialize_grads=True)
            found += [(x, x.stride()) for x in curves]
        return found

    agrees(function, use, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("function", [lambda x: x * 2, lambda x: x / 2, lambda x: x.clone().mul_(2)])
def test_a_product_with_a_number_is_used_up_by_a_backward_pass(function):
    def use(function):
        y = function(leaf(3)).sum()
        return y.backward(), y.backward()

    assert outcome(use, ts.script(function)) == outcome(use, function) == "raised ['a second time']"


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize(
    "function",
    [
        lambda x, w, b: F.layer_norm(x + 1, (3,), w, b + 1) + 1,
        lambda x, w, b: F.batch_norm(x + 1, b.detach(), w.detach().exp(), w, b) + 1,
        lambda x, w, b: F.conv1d(x[:, :, None] + 1, w.expand(3, 3)[:, :, None], b) + 1,
    ],
)
def test_a_second_pass_calls_the_hooks_that_get_no_gradient(function, place):
    def use(f):
        sources, calls = [leaf(4, 3), leaf(3), leaf(3)], torch.zeros(3, 2)
        y = f(*sources)
        (slope,) = torch.autograd.grad(y, sources[place], leaf(*y.shape), create_graph=True)
        for source, counts in zip(sources, calls, strict=True):
            source.register_hook(lambda g, counts=counts: counts.__setitem__(int(g is None), 1))
        slope.sum().backward()
        return calls

    assert agrees(function, use).any()


RECOMPUTED = {
    "chain": lambda x, w: (x * 2).sin() * x * w,
    "broadcast": lambda x, w: ((x[:, None] * w).tanh() * x[None]).sum(1),
    "columns": lambda x, w: (x[:, :1] * w).sigmoid() * x[:, 1:2] + x,
    "extreme": lambda x, w: x * x.amax(0) * w,
    "layer_norm": lambda x, w: F.layer_norm(x, (40,), w) * 2,
    "rms_norm": lambda x, w: F.rms_norm(x, (40,), w) * 2,
    "result": lambda x, w: (y := (x * w).exp(), (y * 2).cos().mul(y).sum()),
    "logsigmoid": lambda x, w: F.logsigmoid(x) * w,
    "copying_reshape": lambda x, w: x.t().reshape(30, 40).sin() * w,
}


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("name", RECOMPUTED)
def test_a_write_through_data_changes_only_what_eager_has_saved(name, create_graph):
    """As when a hand-written optimizer steps between two backward passes. Autograd does not see such a write."""

    def use(function):
        x, w = leaf(30, 40, dtype=torch.float64), leaf(40, dtype=torch.float64)
        result = function(x, w)
        outputs = result if isinstance(result, tuple) else (result,)
        assert not is_compiled(function) or "FusedBackward" in nodes_behind(*outputs)
        for tensor in (x, w, outputs[0]):
            tensor.data.add_(torch.rand_like(tensor))
        return torch.autograd.grad(outputs, (x, w), [torch.randn_like(y) for y in outputs], create_graph=create_graph)

    agrees(RECOMPUTED[name], use)


def test_a_narrow_layer_norm_keeps_its_statistics_for_a_recorded_pass():
    def use(function):
        x, w = leaf(30, 40, dtype=torch.bfloat16), leaf(40)
        result = function(x, w)
        x.data.add_(torch.rand_like(x))
        return torch.autograd.grad(result, x, torch.randn_like(result), create_graph=True)

    agrees(RECOMPUTED["layer_norm"], use)


def product(a, b):
    return (a @ b).tanh()


def contraction(equation):
    return lambda a, b: torch.einsum(equation, a, b).tanh()


PRODUCTS = {
    "batch_and_matrix": (product, (2, 3, 4), (4, 5)),
    "matrix_and_batch": (product, (5, 3), (2, 3, 4)),
    "batch_and_vector": (product, (2, 3, 4), (4,)),
    "vector_and_batch": (product, (3,), (2, 3, 4)),
    "batches": (product, (2, 3, 4), (2, 4, 5)),
    "batch_of_one": (product, (2, 3, 4), (1, 4, 5)),
    "one_and_batch": (product, (1, 3, 4), (2, 4, 5)),
    "heads": (product, (2, 3, 4, 5), (2, 3, 5, 2)),
    "shared_heads": (product, (2, 3, 4, 5), (2, 1, 5, 2)),
    "linear": (lambda a, b: F.linear(a, b).tanh(), (2, 3, 4), (5, 4)),
    "biased": (lambda a, b: F.linear(a, b, b.sum(1)).tanh(), (2, 3, 4), (5, 4)),
    "einsum": (contraction("bhqd,bhkd->bhqk"), (2, 3, 4, 5), (2, 3, 2, 5)),
    "einsum_of_vectors": (contraction("bhd,bhkd->bhk"), (2, 3, 5), (2, 3, 2, 5)),
    "einsum_of_rows": (contraction("abd,kd->abk"), (2, 3, 5), (4, 5)),
    "tensordot": (lambda a, b: torch.tensordot(a, b, 2).tanh(), (2, 3, 4), (3, 4, 5)),
    "tensordot_of_one": (lambda a, b: torch.tensordot(a, b, 1).tanh(), (2, 1), (1, 5)),
}
LAYOUTS = {
    "contiguous": lambda x: x,
    "first_swapped": lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
    "last_swapped": lambda x: x.mT.contiguous().mT,
    "cut": lambda x: torch.cat([x, x], 1)[:, : x.size(1)],
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product_sees_a_later_write_only_where_eager_has_taken_no_copy(name):
    eager, *shapes = PRODUCTS[name]

    def use(function, layout, written, through_data):
        operands = [torch.randn(shape, dtype=torch.float64) for shape in shapes]
        operands = [(LAYOUTS[layout](x) if x.dim() > 1 else x).requires_grad_() for x in operands]
        result = function(*operands)
        assert not is_compiled(function) or nodes_behind(result) == ["FusedBackward"]
        (operands[written].data if through_data else operands[written].detach()).mul_(3)
        first = torch.autograd.grad(result.sum(), operands, create_graph=True)
        return first, torch.autograd.grad(sum(slope.square().sum() for slope in first), operands)

    for layout, written, through_data in itertools.product(LAYOUTS, (0, 1), (False, True)):
        agrees(eager, functools.partial(use, layout=layout, written=written, through_data=through_data))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_gradient_of_a_batch_beside_a_constant_vector_has_eagers_strides(layout):
    def use(function):
        batch = LAYOUTS[layout](torch.randn(2, 3, 4)).requires_grad_()
        return torch.autograd.grad(function(torch.randn(3), batch), batch, torch.randn(2, 4))

    agrees(product, use, check_stride=True)


def test_a_whole_contraction_takes_no_copy():
    def use(function):
        a, b = leaf(3, 4), torch.randn(4, 3).t().requires_grad_()
        result = function(a, b)
        b.data.mul_(3)
        return torch.autograd.grad(result, (a, b))

    agrees(lambda a, b: torch.tensordot(a, b, 2) * 2, use)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_narrow_linear_layer_rounds_its_bias_as_eager_does(layout):
    def use(function):
        x = LAYOUTS[layout](torch.randn(4, 5, 8, dtype=torch.bfloat16))
        return function(x, leaf(6, 8, dtype=x.dtype), leaf(6, dtype=x.dtype))

    agrees(lambda x, weight, bias: F.linear(x, weight, bias) * 2, use, rtol=0, atol=0)


@pytest.mark.parametrize("second", range(3))
@pytest.mark.parametrize("dropped", range(3))
@pytest.mark.parametrize("beside", [None, 0, 1])
def test_a_pass_with_no_gradient_uses_up_the_steps_that_it_reaches(dropped, beside, second):
    def use(f):
        x = leaf(4, 3)
        outputs = f(x)
        loss = Dropping.apply(outputs[dropped]).sum() + (0 if beside is None else outputs[beside].sum())
        loss.backward()
        outputs[second].sum().backward()
        return x.grad

    got = agrees(lambda x: ((x + 1).sin() + 1, (x - 1).cos() + 1, x + 2 - x), use)
    assert isinstance(got, str) == (second != 2 and second in (dropped, beside))


def test_a_pass_with_no_gradient_finds_what_was_overwritten():
    def use(f):
        y = f(x := leaf(4, 3) + 1)
        x.add_(1)
        Dropping.apply(y).backward(y.detach())

    assert agrees(lambda x: x.sin() + 1, use) == "raised ['inplace operation']"


def test_a_tie_uses_up_the_steps_behind_it():
    def use(f):
        sources = [leaf(4, 3), leaf(3), leaf(3)]
        y = f(*sources)
        (slope,) = torch.autograd.grad(y, sources[2], leaf(4, 3), create_graph=True)
        slope.sum().backward()
        y.sum().backward()

    assert agrees(lambda x, w, b: F.layer_norm(x.sin(), (3,), w, b) + 1, use) == "raised ['a second time']"


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("outside", [lambda x: 0, lambda x: x.sum(), lambda x: x.sum(1).sin().sum()])
@pytest.mark.parametrize("function", [lambda x: x.sin() * x.sum(0), lambda x: x.sin().t().sin().t() + x])
def test_an_expanded_term_has_its_say_in_the_strides_of_a_gradient(function, outside, create_graph):
    def use(f):
        x = leaf(5, 4).t()
        y = f(x)
        slopes = []
        for gradient in (torch.randn(5, 4).t(), torch.randn(4, 5), torch.randn(()).expand(4, 5)):
            beside = outside(x) + y[:0].sum().detach().requires_grad_()
            slopes += torch.autograd.grad([y, beside], x, [gradient, None], True, create_graph)
        return slopes, [slope.stride() for slope in slopes]

    agrees(function, use)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("width", [3, 40])
def test_an_infinity_through_layer_norm_gives_nan_where_eager_does(dtype, width):
    def use(f):
        x, w, gradient = leaf(200, width, dtype=dtype), leaf(width, dtype=dtype), torch.randn(200, width, dtype=dtype)
        gradient[:150, 0] *= torch.inf
        gradient[:50, 2] *= torch.inf
        (slope,) = torch.autograd.grad(f(x, w), x, gradient)
        return torch.stack([slope.isnan(), slope.isposinf(), slope.isneginf()])

    assert agrees(lambda x, w: F.layer_norm(x, w.shape, w) + 1, use).flatten(1).any(1).all()


JOINT = {
    "layer_norm": lambda x, w, b: F.layer_norm(-x, (3,), w, b) + 1,
    "batch_norm": lambda x, w, b: F.batch_norm(-x, b.detach(), w.detach().exp(), w, b) + 1,
    "convolution": lambda x, w, b: F.conv1d(-x[:, :, None], w.expand(3, 3)[:, :, None], b) + 1,
    "gate": lambda x, w, b: -F.leaky_relu(x + w + b),
}


@pytest.mark.parametrize("tracks", [mask for mask in itertools.product([False, True], repeat=3) if any(mask)], ids=str)
@pytest.mark.parametrize("name", JOINT)
def test_gradients_from_one_operator_are_used_up_together(name, tracks):
    def use(f, second):
        operands = [torch.randn(shape, requires_grad=on) for shape, on in zip([(4, 3), 3, 3], tracks, strict=True)]
        y, sources = f(*operands), [x for x in operands if x.requires_grad]
        seed = leaf(*y.shape) if name != "gate" else torch.randn(y.shape)
        slopes = torch.autograd.grad(y, sources, seed, create_graph=True)
        slopes[-1].square().sum().backward()
        if second:
            slopes[0].sum().backward()
        return slopes, [x.grad for x in (*sources, seed)]

    agrees(JOINT[name], functools.partial(use, second=False), rtol=1e-4, atol=1e-4)
    assert agrees(JOINT[name], functools.partial(use, second=True)) == "raised ['a second time']"


@pytest.mark.parametrize("is_inside", [False, True])
@pytest.mark.parametrize("operator", [torch.softmax, torch.log_softmax])
def test_a_write_to_a_softmax_shows_in_its_second_derivative(operator, is_inside):
    def function(x, w):
        y = operator(x * 2, 1)
        return y, torch.autograd.grad(y, x, w * 2, create_graph=True)[0] if is_inside else None

    def use(f):
        x, w = leaf(4, 3), leaf(4, 3)
        y, slope = f(x, w)
        slope = slope if is_inside else torch.autograd.grad(y, x, w * 2, create_graph=True)[0]
        y.data.mul_(1.5)
        return torch.autograd.grad(slope.square().sum(), (x, w))

    agrees(function, use, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("tracks", [False, True])
@pytest.mark.parametrize("update", [lambda t: t.neg_(), lambda t: t.relu_(), lambda t: t.clamp_(-1, 1).neg_()])
@pytest.mark.parametrize("make", [lambda row: row.clone(), lambda row: row[None].transpose(0, 2) + 1])
def test_an_update_keeps_even_the_stride_of_a_single_row(make, update, tracks):
    def use(f):
        row = torch.randn(3, 1).t().requires_grad_(tracks)
        result = f(leaf(1, 3), row)[1]
        gradient = torch.autograd.grad(result.square().sum(), row) if tracks else ()
        return result, result.stride(), result._version, gradient

    agrees(lambda x, row: (x.sin(), update(make(row))), use)
