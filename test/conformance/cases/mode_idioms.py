"""Less common ways to switch a mode, and to use autograd and random generators inside a program."""

import contextlib
import functools

import torch
import torch.nn.functional as F
from harness import case
from torch import nn
from torch.autograd import Function
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import checkpoint, checkpoint_sequential


def g(*shape):
    return torch.randn(shape, requires_grad=True)


def one():
    return [(g(3, 4),), (g(5, 4),)]


def flagged():
    return [(g(3, 4), True), (g(5, 4), False)]


@case(flagged)
def exit_stack_enters_modes_conditionally(x, frozen: bool):
    with contextlib.ExitStack() as stack:
        if frozen:
            stack.enter_context(torch.no_grad())
        stack.enter_context(torch.autocast("cpu", enabled=not frozen))
        y = x @ x.T
    return y, x * 2


@case(one)
def manager_is_entered_by_hand_and_reused(x):
    guard = torch.no_grad()
    guard.__enter__()
    first = x * 2
    guard.__exit__(None, None, None)
    live = x * 3
    with guard:
        return first, live, x * 4


@case(one)
class ManagerIsAnAttribute(nn.Module):
    def __init__(self):
        super().__init__()
        self.guard, self.factory = torch.no_grad(), torch.inference_mode

    def forward(self, x):
        with self.guard:
            a = x + 1
        with self.factory():
            b = x + 2
        return a, b, x + 3


@case(flagged)
def decorators_are_applied_inside_the_program(x, live: bool):
    @torch.no_grad()
    def frozen(t):
        return t * 2

    @torch.inference_mode()
    def steps(t):
        yield t + 1
        yield t + 2

    chosen = torch.set_grad_enabled(live)(torch.sin)
    return frozen(x), [(step, x * 2) for step in steps(x)], chosen(x), torch.enable_grad()(lambda: x * 5)()


class Quiet(torch.no_grad):
    def __enter__(self):
        super().__enter__()
        return 7


class Timed(contextlib.ContextDecorator):
    def __enter__(self):
        return self

    def __exit__(self, *error):
        return False


@Timed()
@torch.inference_mode
def doubled(x):
    return x * 2


@case(one)
def subclassed_and_stacked_managers(x):
    with Quiet() as seven:
        y = x * seven
    with torch.autograd.no_grad(), torch.autograd.grad_mode.set_grad_enabled(True):
        z = x * 2
    return y, z, doubled(x)


@case(lambda: [(g(3, 4), 1), (g(2, 4), 4)])
def mode_alternates_across_iterations(x, steps: int):
    outputs = []
    for step in range(steps):
        torch.set_grad_enabled(step % 2 == 0)
        outputs.append(x * step)
    return outputs


@case(lambda: [(g(3, 4), 1), (g(2, 4), 9)], raises=True)
def error_unwinds_three_modes(x, index: int):
    with torch.no_grad(), torch.autocast("cpu"), torch.inference_mode():
        return (x @ x.T)[index]


@case(one)
def older_spellings_of_autocast(x):
    with torch.cpu.amp.autocast(), torch.amp.autocast("cuda", enabled=False):
        low, dtype = x @ x.T, torch.get_autocast_dtype("cpu")
    with torch.cuda.amp.autocast(enabled=False), torch.autocast(device_type=x.device.type, dtype=torch.float16):
        return low, dtype, x @ x.T


@case(one)
class ParametersAreRewrittenUnderNoGrad(nn.Module):
    def __init__(self):
        super().__init__()
        self.student, self.teacher = nn.Linear(4, 2), nn.Linear(4, 2).requires_grad_(False)

    def forward(self, x):
        with torch.no_grad():
            for ours, theirs in zip(self.teacher.parameters(), self.student.parameters()):
                ours.data = ours.data * 0.9 + theirs.data * 0.1
            nn.init.uniform_(self.student.bias, -1, 1)
            self.student.weight[0] = 0
            torch._foreach_mul_(list(self.teacher.parameters()), 0.5)
        return self.student(x), self.teacher(x)


@case(one)
class SubmoduleIsSwitchedToEvalForAMoment(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout())

    def forward(self, x):
        was_training = self.body.training
        self.body.eval()
        steady = self.body(x)
        self.body.train(was_training)
        return steady, self.body(x)


@case(one)
def layers_are_made_on_the_spot(x):
    return nn.Softmax(dim=1)(x), nn.Sequential(nn.ReLU(), nn.Dropout())(x), nn.MSELoss()(x, x * 2)


class Cube(Function):
    @staticmethod
    def forward(ctx, x):
        result = x**3
        ctx.save_for_backward(x, result)
        return result

    @staticmethod
    def backward(ctx, grad):
        x, _ = ctx.saved_tensors
        return grad * 3 * Square.apply(x)


class Square(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return grad * 2 * ctx.saved_tensors[0]


cube = Cube.apply


@case(one)
def custom_function_is_differentiated_twice(x):
    with torch.enable_grad():
        (slope,) = torch.autograd.grad(cube(x).sum(), x, create_graph=True)
    return slope


class Negate(Function):
    @staticmethod
    def forward(ctx, x):
        return -x

    @staticmethod
    def backward(ctx, grad):
        return Negate.apply(grad) * 2


@case(one)
def custom_function_uses_itself_in_its_backward(x):
    return Negate.apply(x)


class Masked(Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float32)
    def forward(ctx, x, limit, bias=None):
        ctx.mask, ctx.shape, ctx.has_bias = x > limit, x.shape, bias is not None
        ctx.set_materialize_grads(False)
        return x * ctx.mask, x.sum(), len(x)

    @staticmethod
    @once_differentiable
    @torch.amp.custom_bwd(device_type="cpu")
    def backward(ctx, grad, grad_sum, _):
        total = torch.zeros(ctx.shape) if grad is None else grad * ctx.mask
        if grad_sum is not None:
            total = total + grad_sum * 3
        return total, None, None


@case(flagged)
def custom_function_with_decorators_and_absent_gradients(x, first: bool):
    kept, total, count = Masked.apply(x, 0.1)
    return kept if first else total, count


@case(lambda: [(g(3, 4), 1), (g(2, 4), 3)])
def custom_function_and_hooks_in_a_run_time_loop(x, steps: int):
    for step in range(steps):
        x = Square.apply(x.tanh()) + 1
        if x.requires_grad:
            x.register_hook(functools.partial(torch.mul, other=step + 2))
    return x


@case(one)
class ReentrantAndSequentialCheckpoints(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Tanh(), nn.Linear(4, 4))

    def forward(self, x):
        y = checkpoint_sequential(self.body, 2, x, use_reentrant=False)
        with torch.no_grad():
            z = checkpoint(self.body, x, use_reentrant=True)
        return y, z


@case(one, grad=False)
class ReentrantCheckpointWithItsOwnBackward(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Tanh())

    @torch.enable_grad()
    def forward(self, x):
        x = x.detach().requires_grad_()
        self.zero_grad()
        checkpoint(self.body, x * 2, use_reentrant=True).square().sum().backward()
        return x.grad, self.body[0].weight.grad.clone()


@case(one)
def jacobian_and_retained_gradient(x):
    with torch.enable_grad():
        leaf = x.detach().requires_grad_()
        hidden = leaf.exp()
        hidden.retain_grad()
        hidden.sum().backward(inputs=[leaf])
    return leaf.grad, torch.autograd.functional.jacobian(lambda t: t.softmax(0), x[0])


@case(one)
def removed_hook_does_not_run(x):
    y = x * 2
    if y.requires_grad:
        y.register_hook(lambda grad: grad * 3)
        y.register_hook(lambda grad: grad * 100).remove()
    return y


@case(lambda: [(g(3, 4), 1), (g(2, 4), 2)])
def private_generator_leaves_the_global_one_alone(x, seed: int):
    generator = torch.Generator().manual_seed(seed)
    return x + torch.randn(x.shape, generator=generator), torch.randperm(5, generator=generator), torch.rand(2)


@case(one)
def generator_state_is_saved_and_restored(x):
    state = torch.get_rng_state()
    first = F.dropout(x)
    torch.set_rng_state(state)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(5)
        seeded = torch.rand(2)
    return first, F.dropout(x), seeded


@case(one)
class CallsItselfWithOtherWeights(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(4, 2)

    def forward(self, x):
        weights = {name: value * 2 for name, value in self.inner.named_parameters()}
        return torch.func.functional_call(self.inner, weights, (x,)), self.inner(x)


@case(one)
class BufferIsRegisteredOnFirstUse(nn.Module):
    def forward(self, x):
        if not hasattr(self, "mean"):
            self.register_buffer("mean", x.detach().mean(0), persistent=False)
        self.mean = 0.5 * self.mean + x.detach().mean(0)
        return x - self.mean


class Tracker:
    def __init__(self):
        self.count, self.history = 0, {}

    def record(self, x):
        self.count += 1
        self.history.setdefault(len(x), []).append(x.detach().sum())


@case(one)
class StateLivesInAHelperObject(nn.Module):
    def __init__(self):
        super().__init__()
        self.tracker, self.last = Tracker(), None

    def forward(self, x):
        self.tracker.record(x)
        previous, self.last = self.last, Tracker()
        self.last.record(x)
        return self.tracker.count, list(self.tracker.history[len(x)]), previous and list(previous.history)


@case(one)
def attention_backend_is_chosen(x):
    heads = x[None, None]
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return F.scaled_dot_product_attention(heads, heads, heads)
