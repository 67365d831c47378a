"""Compares one program with eager, by all that the conformance harness observes."""

from __future__ import annotations

import ast
import contextlib
import io
import itertools
import linecache
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import harness
import torch
from harness import Case, difference, observe

import torchscribe
from torchscribe.frontend.machine import evaluator

from . import bounds, derivatives, rounding

TOLERANCE = 1e-4
_TWICE = 2  # a grad mode in which the gradients are differentiated too
_NOISE = 1e-9  # what is left in float64 of terms that cancel
_HANDLER = "try: pass\nexcept Exception:\n if torch.zeros(()).item(): return None\n raise"
_serial = itertools.count()


class Verdict(NamedTuple):
    kind: str  # "pass", "excused", "refused", "wrong", "crashed", or "invalid" for a text that is no case
    detail: str = ""
    calls: int = 0
    returns: int = 0  # the calls in which eager raised nothing
    is_frozen: bool = False  # whether a frozen program was compared too


def execute(source: str, names: dict[str, Any]) -> dict[str, Any]:
    """Runs `source` as a module whose text the compiler can find, and gives its globals."""
    module = sys.modules["generated"] = types.ModuleType("generated")
    vars(module).update(names)
    file = f"<generated {next(_serial)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), vars(module))
    return vars(module)


def case_in(source: str) -> Case:
    execute(source, {})
    return harness._declared.pop()


def as_conformance_case(source: str) -> str:
    """The conformance runner wants to be told if eager raises in any of the calls that it makes."""
    case = case_in(source)
    target, calls = case.target(), [(call, mode) for mode in (True, False) * 3 for call in case.calls()]
    is_module = isinstance(target, torch.nn.Module)
    keys = {key for call, mode in calls for key, _ in observe(target, call, mode, is_module, [])}
    raises = not keys.isdisjoint(("raised", "backward raised"))
    return source.replace("@case(inputs)", "@case(inputs, raises=True)") if raises else source


def failure(error: Exception) -> Verdict:
    """The verdict for an error in compiling, saving or loading."""
    if not isinstance(error, torchscribe.CompileError):
        return Verdict("crashed", " ".join("".join(traceback.format_exception(error)).split())[-300:])
    return Verdict("refused", str(error).partition("\n")[0].partition("error: ")[2])


def _saved_and_loaded(program: Any) -> Any:
    torchscribe.save(program, file := io.BytesIO())
    return torchscribe.load(io.BytesIO(file.getvalue()))


def _is_excused(got: dict[str, Any]) -> bool:
    """Whether the difference is one of those that docs/language.md lists."""
    return got.get("raised") == "OverflowError" and "64" in got["note"]


_BROKEN_ASSUMPTIONS = ("the value that it was compiled for", "compiled for this training mode")


class _WithGradients:
    """A program whose results include their own gradients, of which the harness then takes the gradients."""

    def __init__(self, program: Any) -> None:
        self.program = program

    def __getattr__(self, name: str) -> Any:
        return getattr(self.program, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = self.program(*args, **kwargs)
        weights = sorted(self.program.named_parameters()) if isinstance(self.program, torch.nn.Module) else []
        outputs, sources = (
            [value for _, value in harness.leaves(values) if isinstance(value, torch.Tensor) and value.requires_grad]
            for values in (result, [args, kwargs, weights])
        )
        if not outputs or not sources:
            return result
        with torch.enable_grad():
            loss = sum(
                (output * torch.linspace(0.5, 1.5, output.numel()).view(output.shape)).sum() for output in outputs
            )
            return result, torch.autograd.grad(loss, sources, create_graph=True, allow_unused=True)


def _without_noise(value: Any) -> Any:
    is_precise = isinstance(value, torch.Tensor) and value.dtype == torch.float64
    return value.masked_fill(value.abs() < _NOISE, 0) if is_precise else value


def _strides(tensor: torch.Tensor) -> str:
    return str([stride for stride, size in zip(tensor.stride(), tensor.shape) if size > 1])


def _observations(case: Case, program: Any, modes: tuple[int, ...], has_state: bool) -> Iterator[rounding.Facts]:
    """Makes one call in each grad mode of `modes`. Later calls find the state that earlier ones left."""
    calls = (call for _ in itertools.count() for call in case.calls())
    before: list[Any] = []
    for index, (mode, call) in enumerate(zip(modes, calls)):
        if has_state and index == len(modes) - 1:
            program.eval()
        facts = observe(_WithGradients(program) if mode == _TWICE else program, call, bool(mode), has_state, before)
        if case.name == derivatives.PLAIN and mode != _TWICE:
            facts += [(f"strides of {key}", _strides(value)) for key, value in facts if isinstance(value, torch.Tensor)]
        yield [(key, _without_noise(value)) for key, value in facts] if case.name in derivatives.NAMES else facts


def _compare(case: Case, eager: Callable[[], Any], program: Any, modes: tuple[int, ...], has_state: bool) -> Verdict:
    def observe_eager(index: int) -> rounding.Facts:
        return next(itertools.islice(_observations(case, eager(), modes, has_state), index, None))

    returns = 0
    pairs = zip(*(_observations(case, one, modes, has_state) for one in (eager(), program)))
    for index, (want, got) in enumerate(pairs):
        returns += want[0][0] != "raised"
        if found := difference(want, got, TOLERANCE):
            first = [dict(facts[:2]) for facts in (want, got)]
            if any(words in first[1].get("note", "") for words in _BROKEN_ASSUMPTIONS):
                return Verdict("refused", "at the call: " + first[1]["note"].partition("\n")[0])
            is_excused = _is_excused(first[1]) or rounding.explains(found, want, got, partial(observe_eager, index))
            detail = f"call {index}, grad mode {modes[index]}: {found} {first[0].get('note', '')[-300:]}"
            return Verdict("excused" if is_excused else "wrong", detail.strip())
    return Verdict("pass", "", len(modes), returns)


def _compare_elements(case: Case, programs: dict[str, Any]) -> Verdict:
    """For a network: each element against float64, and against the size of its own terms."""
    model, precise, calls = case.target(), case.target().double(), case.calls()
    for index, (x,) in enumerate(call.args for call in calls):
        with torch.no_grad():
            wanted, doubled = model(x.clone()), x.double()
            with bounds.Bounds() as known:
                exact = precise(doubled)
            results = {name: program(x.clone()) for name, program in programs.items()}
        if type(exact) is not list:  # as shrinking may leave it
            return Verdict("invalid", "a network returns a list")
        for name, result in results.items():
            for got, eager, value in zip(result, wanted, exact, strict=True):
                if (got.shape, got.dtype) != (eager.shape, eager.dtype):
                    return Verdict("wrong", f"{name}: call {index}: {got.dtype} {got.shape}, not {eager.shape}")
                if len(places := bounds.strays(got, eager, value, known.error(value), known.may_overflow).nonzero()):
                    at = tuple(places[0].tolist())
                    found = (
                        f"{got[at]:.8g}, eager {eager[at]:.8g}, exact {value[at]:.8g} ± {known.error(value)[at]:.2g}"
                    )
                    return Verdict("wrong", f"{name}: call {index}: {len(places)} elements; at {at} {found}")
    return Verdict("pass", "", len(calls) * len(programs), len(calls) * len(programs), True)


def _judge(case: Case, saves: bool) -> Verdict:
    target = case.target()
    is_module = isinstance(target, torch.nn.Module)
    program = torchscribe.script(target)
    frozen = torchscribe.freeze(program) if is_module else None
    if saves:
        program, frozen = _saved_and_loaded(program), frozen and _saved_and_loaded(frozen)
    if not case.grad:
        return _compare_elements(case, {"plain": program, "frozen": frozen})
    plain = _compare(case, case.target, program, (True, False, True, _TWICE, False), is_module)
    if plain.kind != "pass" or frozen is None:
        return plain
    later = _compare(case, lambda: case.target().eval().requires_grad_(False), frozen, (False, True), False)
    detail = later.detail and f"frozen: {later.detail}"
    return Verdict(later.kind, detail, plain.calls + later.calls, plain.returns + later.returns, True)


def compile_under_limit(source: str, divisor: int) -> None:
    """Compiles with a part of the limit on operators. For a child process, since the limit stays lowered."""
    evaluator.MOST_OPERATORS //= divisor
    with contextlib.suppress(torchscribe.CompileError):
        torchscribe.script(case_in(source).target())


def _with_errors_in_order(source: str) -> str:
    """Puts the program under a handler that might recover. Fusion then keeps the order of two errors."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name in ("forward", "generated") and len(node.args.args) > 4:
            guard: Any = ast.parse(_HANDLER).body[0]
            guard.body, node.body = node.body, [guard]
    return ast.unparse(tree)


def _gelu_has_two_answers() -> bool:
    """With AVX-512, oneDNN makes NaN of infinity. Eager gives infinity for a tensor that is not contiguous."""
    return bool(torch.nn.functional.gelu(torch.full((2,), torch.inf)).isnan().any())


def judge(source: str, saves: bool) -> Verdict:
    try:
        case = case_in(source)
        case.target(), case.calls()
    except Exception as error:
        return Verdict("invalid", repr(error))
    try:
        verdict = _judge(case, saves)
        if verdict.kind == "wrong" and ": raised: expected" in verdict.detail:
            if _judge(case_in(_with_errors_in_order(source)), saves).kind == "pass":
                return verdict._replace(kind="excused")
        if verdict.kind == "wrong" and "gelu" in source and _gelu_has_two_answers():
            with torch.backends.mkldnn.flags(enabled=False):
                is_onednns = _judge(case_in(source), saves).kind == "pass"
            return verdict._replace(kind="excused") if is_onednns else verdict
        return verdict
    except Exception as error:
        return failure(error)
