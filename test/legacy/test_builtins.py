"""TorchScript's builtins, where torch.jit.load is the oracle. Many differ from Python's."""

import itertools
import math

import pytest
import torch
from archives import check, convert, from_source, with_code

INF, NAN = math.inf, math.nan
VALUES = {
    "i: int": [-7, -1, 0, 2, 5],
    "j: int": [-3, 0, 1, 4],
    "a: float": [-INF, -800.0, -2.5, -1.0, -0.0, 0.0, 0.1, 1.0, 2.5, 3.5, 1e12, INF, NAN],
    "b: float": [-2.0, 0.0, 0.5, 3.0, INF],
    "p: bool": [False, True],
    "z: complex": [1 + 2j, -0.5 - 1j],
    "s: str": ["", "a", " Two  words\r\n", "a,b,,a", "12", "a_b", "-x_1\n\ty"],
    "t: str": ["a", ",", "ab"],
    "u: str": ["Straße É", "plain"],
    "ints: List[int]": [[], [3], [4, 1, 4, -2]],
    "reals: List[float]": [[], [0.5, -1.0]],
    "table: Dict[str, int]": [{}, {"b": 1, "a": 2}],
    "maybe: Optional[int]": [None, 3],
    "x: Tensor": [torch.arange(6.0).view(2, 3), torch.tensor([[1, -7, 4]])],
    "one: Tensor": [torch.tensor(2.5), torch.tensor(3)],
}
NUMBERS = [
    "i + j, i - a, a * j, -i, abs(a), i & j, i | j, i ^ j, p & p, not p, i < a, a == b",
    "i / j, a / b, i / b",
    "i // j, i % j",
    "a // b, a % b, i % b",
    "divmod(i, j)",
    "i << abs(j), i >> abs(j)",
    "i ** j",
    "a ** b",
    "min(i, j), max(i, b), min(a, b), max(a, b)",
    "round(a), round(i)",
    "math.floor(i / 2), math.ceil(i / 2), int(i / 2), bool(a), float(i), int(p), math.gcd(i, j)",
    "math.sqrt(a), math.log(a), math.log10(a), math.log1p(a), math.exp(a), math.expm1(a), math.log(a, b)",
    "math.sin(a), math.tan(a), math.asin(a), math.acosh(a), math.atanh(a), math.sinh(a), math.cosh(a), math.tanh(a)",
    "math.gamma(b), math.lgamma(a), math.erf(a), math.fabs(i), math.degrees(a), math.isnan(a), math.isfinite(a)",
    "math.fmod(a, b), math.remainder(a, b), math.copysign(i, b), math.atan2(a, b)",
    "math.modf(b), math.frexp(b), math.ldexp(b, i), math.factorial(abs(i))",
    "z * z + i, z / z, abs(z), cmath.exp(z), cmath.phase(z), complex(b, i) if b < 9 else z",
    "[k for k in range(i, j, -2)], [k for k in range(j, i)]",
]
TEXT = [
    "str(a), '{} and {}'.format(i, p), str(z), str(maybe)",
    "str(ints), str(reals), str(table), str((t,)), str([t, t]), str((i, t))",
    "'%d|%s|%f|%e|100%%' % (i, reals, b, b)",
    "len(u), u.upper(), u.lower(), u.split(' '), u.startswith('Str'), u + u, u.replace('a', 'é'), u.strip()",
    "s[i]",
    "s[i:j], s[::-1], list(s), s < t, s == t",
    "s.find(t), s.rfind(t), s.count(t), s.startswith(t), s.endswith(t), t in s",
    "s.find(t, min(j, 0), i), s.endswith(t, min(j, 0), i), s.count(t, j, i)",
    "s.index(t)",
    "s.split(), s.split(t), s.split(t, j), s.rsplit(t, 1), s.partition(t), s.rpartition(t), s.splitlines(j > 0)",
    "s.strip(), s.lstrip(t), s.rstrip(), t.join([s, s]), s.replace(t, 'xy', j)",
    "s.title(), s.capitalize(), s.swapcase(), s.expandtabs(4)",
    "s.center(abs(i)), s.ljust(9, '*'), s.rjust(i), s.zfill(8)",
    "s.isalpha(), s.isdigit(), s.isalnum(), s.isspace(), s.islower(), s.isupper(), s.istitle(), s.isprintable()",
    "s.isidentifier(), s.isdecimal(), s.isnumeric()",
    "int(s), float(s)",
    "hex(i), oct(i), bin(i), chr(70 + i), ord(t[0])",
]
CONTAINERS = [
    "ints[i]",
    "ints[i:j], ints[::-1], ints[j::2], ints + ints, ints * abs(j), abs(i) * ints, [0] * 100, list(ints)",
    "ints == [3], ints != [], j in ints, ints.count(4), sorted(ints), sum(ints), sum(reals), any(ints), all(ints)",
    "min(ints), max(ints), max(ints, [4]), ints.index(j)",
    "ints.insert(i, 9), ints.append(j), ints.extend([1]), ints.reverse(), ints.sort(), ints.pop(), ints.copy()",
    "ints.remove(4), ints.pop(j), ints",
    "table[t]",
    "table.get(t), table.get(t, 7), t in table, table.keys(), table.values(), table.items(), len(table), dict(table)",
    "table.popitem(), table",
    "table.pop(t, 0), table.setdefault('z', i), table.update({'b': 5}), table",
    "{k: str(k) for k in ints}, [k + 1 for k in ints], (i, j, a)[1:]",
    "maybe is None, 0 if maybe is None else maybe + 1",
    "torch.jit._unwrap_optional(maybe)",
]
TENSORS = [
    "x.size(), x.shape[-1], x.stride(), x.dim(), x.numel(), len(x), x.is_contiguous(), x.element_size()",
    "x.dtype, x.layout, x.dtype == torch.float32, x.device, x.device.type, x.is_cuda, x.requires_grad, x.is_leaf",
    "x.to(torch.float64), x.to(x.device), x.to('cpu', torch.int32), x.to(one), x.to(dtype=one.dtype), x.cpu()",
    "torch.zeros(2, dtype=x.dtype, layout=x.layout), torch.result_type(x, one), x.softmax(0, torch.float64)",
    "x[None, None].contiguous(memory_format=torch.channels_last).is_contiguous(memory_format=torch.channels_last)",
    "torch.tensor(ints), torch.tensor(reals), torch.tensor([[b]]), torch.tensor(p), torch.as_tensor(i)",
    "torch.tensor(torch.jit.annotate(List[int], []))",
    "one.item(), int(one), float(one), bool(one), one.item() + i, x + one.item(), torch.full([2], one)",
    "torch.jit.annotate(List[List[float]], x.tolist())",
    "x / 2, x // 2, x % 3, 2 - x, 2 / x, x ** 2, x.T, x.data, x[:, [0, 2]], x[x > 1], x[..., 1:], x[0, -1]",
    "x.split(2, 1), x.split([1, 2], 1), x.unbind(0), x.max(1), x.sort(), torch.where(x > 1)",
    "x.view(x.size()[:-1] + [-1, 1]), torch.einsum('ab,cb->ac', x, x), torch.cat([x, x]), torch.add(x, x, alpha=2)",
    "torch.add(x, 1, out=torch.empty(0, dtype=x.dtype))",
    "x.get_device(), x.float(), torch.as_tensor(x), torch.broadcast_tensors(x, one)",
    "torch.rand(2), torch.randint(5, [2]), torch.randperm(4)",
]


@pytest.mark.parametrize("expressions", NUMBERS + TEXT + CONTAINERS + TENSORS)
def test_expression(expressions):
    names = set(compile(expressions, "", "eval").co_names)
    used = {parameter: values for parameter, values in VALUES.items() if parameter.partition(":")[0] in names}
    calls = list(itertools.product(*used.values()))
    if len(calls) > 80:
        calls = [calls[index] for index in torch.randperm(len(calls), generator=torch.Generator().manual_seed(0))[:80]]
    source = f"def f({', '.join(used)}):\n    return {expressions}"
    check(from_source(source), lambda: calls, grad=False, tolerance=1e-12)


def test_positions_in_text_that_is_not_ascii_raise():
    converted = convert(from_source("def f(s: str): return s[1:]"))
    assert converted("ab") == "b"
    with pytest.raises(RuntimeError, match="ASCII"):
        converted("éb")


def test_print(capsys):
    convert(from_source("def f(a: float, b: List[str]):\n    print(a, b, 0.1)"))(2.0, ["x"])
    assert capsys.readouterr().out == "2. [x] 0.10000000000000001\n"


@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.int16, torch.half, torch.cdouble, torch.bool, torch.bfloat16, torch.uint64]
)
def test_dtypes_are_ints(dtype):
    archive = from_source("def f(x, dtype: int): return x.dtype, torch.empty(0, dtype=dtype).dtype == x.dtype")
    check(archive, lambda: [(torch.empty(0, dtype=dtype), dtype)], grad=False)


@pytest.mark.parametrize(
    "version, call",
    [
        (3, "torch.div(x, 2)"),
        (3, "torch.div(x, 2.)"),
        (3, "torch.div(x, torch.add(x, 8))"),
        (3, "torch.div_(torch.clone(x), -2)"),
        (3, 'torch.div(x, 2, rounding_mode="floor")'),
        (4, "torch.div(x, 2)"),
        (4, "torch.full([2], 1)"),
        (4, "torch.full([2], 1, dtype=4)"),
        (5, "torch.full([2], 1)"),
        (7, "torch.linspace(0, 1)"),
        (7, "torch.linspace(0, 1, None, dtype=7, layout=None, device=None, pin_memory=None)"),
        (7, "torch.linspace(0, 1, 5)"),
        (8, "torch.logspace(0, 1, None, 2.)"),
        (9, "torch.gelu(torch.to(x, 6))"),
        (2, "torch.slice(x, 1, 1, 9223372036854775807, 1)"),
        (2, "torch.tensor(torch.slice(torch.size(x), 0, 9223372036854775807, 1))"),
        (2, 'torch.__interpolate(torch.to(torch.unsqueeze(x, 0), 6), None, 2., "linear", True)'),
    ],
)
def test_operators_of_older_versions(version, call):
    check(with_code(f"return {call}", version=version), lambda: [(x,) for x in VALUES["x: Tensor"]], grad=False)


def test_old_form_of_a_file_and_of_an_endless_loop():
    body = "y = x\nfor _0 in range(9223372036854775807):\n  if bool(torch.gt(torch.sum(y), 50)):\n"
    body += '    ops.prim.RaiseException("done")\n  else:\n    pass\n  y = torch.mul(y, 2)\nreturn y'
    with pytest.raises(RuntimeError, match="done"):
        convert(with_code(body, version=1, top="op_version_set = 1\n"))(torch.ones(2))
