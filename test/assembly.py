"""Builds straight-line programs without the frontend, for tests of the binding and of the file."""

import io

import torchscribe
from torchscribe import _C
from torchscribe._compiled import wrap

LOCATION = ("net.py", 12, 4, 20, "forward", "    y = the_line(x)", -1)


def assemble(parameters, *statements, slots=(), modules=()):
    """A statement is (output or None, operator, operand, ...), and the last is ("return" or "raise", operand).

    An operand that starts with % names a variable; anything else is a constant.
    """
    variables = {name: index for index, name in enumerate(parameters)}

    def operand(item):
        return variables[item] if isinstance(item, str) and item.startswith("%") else (item,)

    nodes = []
    for output, operator, *operands in statements[:-1]:
        inputs = [operand(item) for item in operands]
        nodes.append((operator, inputs, [variables.setdefault(output, len(variables))] if output else [], 0))
    ending, result = statements[-1]
    block = (nodes, (ending, operand(result), 0), -1)
    function = ("main", list(range(len(parameters))), ["Any"] * len(variables), [""] * len(variables), [block])
    method = ("forward", "main", [(name[1:], "positional", False, None) for name in parameters])
    return wrap(_C.build_program([function], [LOCATION], slots, [method], modules))


def holder(role="attribute", **state):
    """A module that keeps `state` and returns it as a tuple."""
    reads = [(f"%{name}", "state::get", slot) for slot, name in enumerate(state)]
    result = ("%result", "py::make_tuple", *(read[0] for read in reads))
    module = ("Holder", [], [(name, role, slot) for slot, name in enumerate(state)], [])
    return assemble([], *reads, result, ("return", "%result"), slots=list(state.values()), modules=[module])


def saved(program, **options):
    buffer = io.BytesIO()
    torchscribe.save(program, buffer, **options)
    return buffer.getvalue()


def reloaded(program, **options):
    return torchscribe.load(io.BytesIO(saved(program)), **options)
