"""Frozen programs that replay CUDA graphs by themselves, and that the emulator catches what a graph can get wrong."""

import concurrent.futures
import contextlib
import copy
import gc
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import torchscribe as ts
from torchscribe import _C

CALLS = 8  # more than it takes until a graph is replayed


def network(m, x):
    for layer in m.layers:
        x = layer(x).tanh() + x
    return x


def frozen_with_twin(function=network, **buffers):
    """`function` is the module's `forward`."""
    torch.manual_seed(0)
    module = type("Module", (nn.Module,), {"forward": function})()
    module.layers = nn.ModuleList(nn.Linear(8, 8) for _ in range(3))
    for name, value in buffers.items():
        module.register_buffer(name, value)
    module = module.eval().requires_grad_(False).cuda()
    return ts.freeze(ts.script(copy.deepcopy(module))), module


def rows(count=5):
    """By default, so many that the products are cuBLAS's."""
    return torch.randn(count, 8).cuda()


def agree(cuda, program, twin, make_inputs=lambda: (rows(),), calls=CALLS):
    """Compares only in the end, so that a result in a graph's memory shows. Gives how many graphs were launched."""
    before, pairs = _C.count_graph_launches(), []
    for _ in range(calls):
        inputs = make_inputs()
        pairs.append((twin(*copy.deepcopy(inputs)), program(*inputs), inputs))
    cuda.device.synchronize()
    for expected, result, _ in pairs:
        assert_close(result, expected, rtol=1e-4, atol=1e-5, check_stride=True)
    return _C.count_graph_launches() - before


def test_results_outlast_later_replays_and_the_program(cuda):
    program, twin = frozen_with_twin()
    assert agree(cuda, program, twin) >= 2
    result = program(x := rows())
    del program
    gc.collect()
    torch.cuda.empty_cache()
    assert_close(result, twin(x))
    assert result.untyped_storage().resizable()


@pytest.mark.parametrize(("layers", "graphs"), [(20, 1), (36, 2), (90, 3)])
def test_a_long_stretch_is_launched_in_growing_parts(cuda, layers, graphs):
    twin = nn.Sequential(*[nn.Linear(8, 8), nn.Tanh()] * layers).eval().requires_grad_(False).cuda()
    program = ts.freeze(ts.script(copy.deepcopy(twin)))
    agree(cuda, program, twin, calls=3 * CALLS)
    assert agree(cuda, program, twin, calls=1) == graphs


def test_each_size_and_number_has_its_own_graph(cuda):
    def function(m, x, scale: float):
        return network(m, x * scale)[1:].t()

    program, twin = frozen_with_twin(function)
    sizes = iter([(2, 0.5), (3, 0.5), (2, 2.0)] * CALLS)
    assert agree(cuda, program, twin, lambda: (rows((pair := next(sizes))[0]), pair[1]), 3 * CALLS) >= 6


def test_views_of_an_input_and_of_a_result_stay_views(cuda):
    def function(m, x):
        y = network(m, x)
        return y, y[0], x[1], y.reshape(-1)

    program, twin = frozen_with_twin(function)
    assert agree(cuda, program, twin)
    y, first, second, flat = program(x := rows())
    assert first._base is y and flat._base is y and second._base is x and first.data_ptr() == y.data_ptr()


def test_a_loop_replays_its_body_and_takes_the_branches_of_its_values(cuda):
    def function(m, x, steps: int):
        found = []
        for step in range(steps):
            x = network(m, x)
            if x.sum() > 0:
                x = network(m, -x)
            found.append(x[step % 2])
        return torch.stack(found)

    program, twin = frozen_with_twin(function)
    assert agree(cuda, program, twin, lambda: (rows() / 9, 12), calls=2) >= 12


def test_writes_to_state_and_to_arguments_happen_once_and_in_order(cuda):
    def function(m, x, total):
        before = m.count + 0
        m.count += 1
        y = network(m, x * m.count)
        m.history[m.count.long().view(1) % 3] = y[:1]
        total.add_(y)
        return before, total * 1, m.history.sum(0)

    program, twin = frozen_with_twin(function, count=torch.zeros(()), history=torch.zeros(3, 8))
    total = torch.zeros(5, 8).cuda()
    assert agree(cuda, program, twin, lambda: (rows(), total))
    assert program.count.item() == total._version == CALLS


def test_an_argument_that_comes_to_overlap_a_written_one_is_not_copied(cuda):
    def function(m, x, total):
        total.add_(1)
        return network(m, x)

    program, twin = frozen_with_twin(function)
    total = torch.zeros(5, 8).cuda()
    assert agree(cuda, program, twin, lambda: (rows(), total))
    assert_close(program(total, total), network(twin, total))


def test_a_written_tensor_that_has_moved_is_not_written_where_it_was(cuda):
    program, twin = frozen_with_twin(lambda m, x, total: total.add_(network(m, x)) * 1)
    for _ in range(3):
        total = torch.zeros(5, 8).cuda()
        assert agree(cuda, program, twin, lambda total=total: (rows(), total), calls=3 * CALLS)
        old, contents = total, total.clone()
        program(rows(), torch.zeros(5, 8).cuda())
        assert old.equal(contents)


def test_new_weights_are_used(cuda):
    program, twin = frozen_with_twin()
    assert agree(cuda, program, twin)
    twin.layers[1].weight.mul_(-2)
    program.load_state_dict(twin.state_dict())
    torch.cuda.empty_cache()
    assert agree(cuda, program, twin)


def test_random_draws_are_eagers(cuda):
    program, twin = frozen_with_twin(lambda m, x: network(m, F.dropout(network(m, x), 0.5) + torch.randn_like(x)))
    x, before = rows(), _C.count_graph_launches()

    def draws(function):
        torch.manual_seed(3)
        return [*(function(x) for _ in range(CALLS)), torch.rand(3, device="cuda")]

    assert_close(draws(program), draws(twin))
    assert _C.count_graph_launches() > before


def test_what_came_before_an_error_has_happened(cuda):
    def function(m, x, total, fails: bool):
        total += network(m, x)
        assert not fails

    program, twin = frozen_with_twin(function)
    x, total = rows(), torch.zeros(5, 8).cuda()
    for _ in range(CALLS):
        with pytest.raises(AssertionError):
            program(x, total, True)
    assert_close(total, network(twin, x) * CALLS)


@contextlib.contextmanager
def with_tf32():
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.autocast("cuda"), with_tf32])
def test_other_modes_have_other_graphs(cuda, mode):
    program, twin = frozen_with_twin()
    assert agree(cuda, program, twin)
    x, before = rows(), _C.count_graph_launches()
    with mode():
        result, expected = program(x), twin(x)
    assert _C.count_graph_launches() == before and result.is_inference() == expected.is_inference()
    assert_close(result, expected, rtol=1e-2, atol=1e-2)


def test_no_graph_runs_on_another_stream_or_when_it_is_turned_off(cuda, monkeypatch):
    program, twin = frozen_with_twin()
    with torch.cuda.stream(torch.cuda.Stream()):
        assert not agree(cuda, program, twin)
    monkeypatch.setenv("TORCHSCRIBE_CUDA_GRAPHS", "0")
    assert not agree(cuda, program, twin)


def test_the_caller_can_still_capture_it(cuda):
    program, twin = frozen_with_twin()
    assert agree(cuda, program, twin)
    x = rows()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = program(x)
    x.copy_(rows())
    graph.replay()
    assert_close(result, twin(x))


def test_threads_share_a_program(cuda):
    program, twin = frozen_with_twin()
    inputs = [rows() for _ in range(4 * CALLS)]
    assert agree(cuda, program, twin)
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert_close(list(pool.map(program, inputs)), [twin(x) for x in inputs])


def test_graphs_share_their_memory_and_give_it_back(cuda):
    def pooled():
        gc.collect()
        torch.cuda.empty_cache()
        return sum(segment["total_size"] for segment in torch.cuda.memory_snapshot() if any(segment["segment_pool_id"]))

    before = pooled()
    program, twin = frozen_with_twin()
    assert agree(cuda, program, twin, lambda: (rows(9),))
    with_one = pooled()
    for count in range(2, 9):
        assert agree(cuda, program, twin, lambda count=count: (rows(count),))
    assert pooled() == with_one > 0
    del program
    assert pooled() == before or torch.__version__ < "2.12"  # which has no way to drop cuBLAS's workspace


@pytest.mark.parametrize("failing", ["cuStreamBeginCapture_v2", "cuGraphInstantiateWithFlags", "cuGraphLaunch", "sync"])
def test_a_failed_capture_loses_nothing(cuda, emulator, monkeypatch, failing):
    def function(m, x):
        m.count += 1
        return network(m, x * m.count)

    program, twin = frozen_with_twin(function, count=torch.zeros(()))
    if failing == "sync":
        monkeypatch.setattr("cuda_emulator.tensors.synchronizes", lambda op, *_: "addmm" in op.name())
    else:
        monkeypatch.setattr(emulator.controls, "failing", failing.encode())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torchscribe launches some CUDA operators one by one")
        assert not agree(cuda, program, twin)
    monkeypatch.undo()
    assert program.count.item() == CALLS
    assert torch.cuda.current_stream() == torch.cuda.default_stream() and torch.rand(1, device="cuda").item() >= 0
    assert agree(cuda, *frozen_with_twin())


@pytest.mark.parametrize("work", [torch.sin, ts.script(lambda x: x.sin() * 2)], ids=["operator", "kernel"])
def test_planted_stale_pointer_is_caught(cuda, emulator, work):
    x = rows()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = work(x)
    graph.replay()
    assert_close(result, work(x))
    emulator.synchronize()
    del x
    gc.collect()
    graph.replay()
    with pytest.raises(RuntimeError, match="illegal memory access"):
        emulator.synchronize()


@pytest.mark.parametrize("wait", [torch.Tensor.item, torch.Tensor.cpu, lambda x: torch.cuda.synchronize()])
def test_planted_synchronisation_is_caught(cuda, emulator, wait):
    x, stream, doubles = torch.ones(1).cuda(), torch.cuda.Stream(), emulator.doubles
    with torch.cuda.stream(stream):
        assert doubles.cuStreamBeginCapture_v2(stream, 1) == 0
        with pytest.raises(RuntimeError, match="capturing"):
            wait(x)
        assert doubles.cuStreamEndCapture(stream, bytes(8)) == 901  # invalidated


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        transformers = pytest.importorskip("transformers")
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
        self.llama = transformers.LlamaForCausalLM(
            transformers.LlamaConfig(vocab_size=96, num_hidden_layers=2, **sizes)
        )
        self.make_cache = transformers.StaticCache

    def forward(self, ids, steps: int):
        cache, found = self.make_cache(config=self.llama.config, max_cache_len=64), []
        for _ in range(steps):
            ids = self.llama(input_ids=ids, past_key_values=cache, use_cache=True, logits_to_keep=1).logits.argmax(-1)
            found.append(int(ids))
        return found


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("precision", [None, "int4"])
def test_a_steady_decoding_step_takes_few_launches(cuda, emulator, monkeypatch, precision):
    torch.manual_seed(0)
    model, ids = Decoder().eval().cuda(), torch.randint(96, (1, 5)).cuda()

    def launches(steps):
        program = ts.freeze(ts.script(copy.deepcopy(model).cpu()), precision).to("cuda")
        before = emulator.controls.launches
        return program(ids, steps), emulator.controls.launches - before

    (_, few), (tokens, many) = launches(20), launches(30)
    assert (many - few) / 10 <= 5
    monkeypatch.setenv("TORCHSCRIBE_CUDA_GRAPHS", "0")
    assert tokens == (launches(30)[0] if precision else model(ids, 30))
