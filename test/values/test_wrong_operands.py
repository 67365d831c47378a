"""A loaded file may pass any value to any primitive. That must end in a result or a Python exception."""

import enum
import math
import re
from pathlib import Path

import pytest
import torch

ROW = re.compile(r'\{"(\w+::\w+)", (\d+), (\w+), (\w+),')
SOURCES = sorted((Path(__file__).parents[2] / "csrc" / "values").glob("*.cpp"))
ROWS = [row for source in SOURCES for row in ROW.findall(source.read_text())]
EXPECTED = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RuntimeError, MemoryError)


class Level(enum.IntEnum):
    LOW = 1


class Plain:
    pass


def operands():
    cycle = []
    cycle.append(cycle)
    values = [None, True, 0, -1, 3, -(2**63), math.nan, 1j, "", "%sé", ..., slice(None), Level.LOW, Plain, Plain(), len]
    values += [(), (1, "a"), [], [[1.0], 2], cycle, {}, {"a": 1}, {1}, torch.qint8, torch.float32, torch.strided]
    tensors = [torch.tensor(1), torch.ones(2, 0), torch.ones(2, requires_grad=True), torch.ones(1, device="meta")]
    nested = torch.nested.nested_tensor([torch.ones(1), torch.ones(2)])
    return [*values, torch.device("cpu"), torch.channels_last, *tensors, torch.ones(2).to_sparse(), nested]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("namespace", ["py", "list", "dict", "set", "str", "math", "tensor"])
def test_any_operands_give_a_result_or_a_python_error(run, rng, namespace):
    rows = [row for row in ROWS if row[0].startswith(f"{namespace}::")]
    assert rows
    fitting = {"list": list, "dict": dict, "set": set, "str": str, "tensor": torch.Tensor}.get(namespace, object)
    for name, fewest, most, outputs in rows:
        values = operands()
        for _ in range(100):
            args = rng.choices(values, k=rng.randint(int(fewest), int(most) if most.isdigit() else 3))
            if args and rng.random() < 0.7:
                args[0] = rng.choice([value for value in values if isinstance(value, fitting)])
            try:
                run(name, *args, outputs=int(outputs) if outputs.isdigit() else 2)
            except EXPECTED as error:
                assert "INTERNAL ASSERT" not in str(error), (name, args)
