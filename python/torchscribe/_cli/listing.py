"""Reads the IR's text form as far as a listing needs: its blocks, edges, fused groups and grad modes."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator

GRAD_ON, GRAD_OFF, INFERENCE, UNKNOWN = "grad on", "grad off", "inference mode", "the caller's mode, or several"

_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_NODE = re.compile(r"\s*(?:(?P<output>%[^:]+):[^=]*= )?(?P<operator>\w+::[\w.]+)\((?P<operands>.*)")


@dataclasses.dataclass
class Line:
    text: str
    operator: str = ""  # empty for a terminator
    output: str = ""
    first_operand: str = ""
    mode: str | None = None
    kernel: str | None = None  # of a fused group: the name of its own, or "" if they are generated
    body: list[Line] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Block:
    header: str
    unwind: int | None
    lines: list[Line] = dataclasses.field(default_factory=list)
    targets: list[int] = dataclasses.field(default_factory=list)


Function = list[Block]


def _line(text: str, bare: str) -> Line:
    node = _NODE.match(bare)
    if not node:
        return Line(text.strip())
    line = Line(text.strip(), node["operator"], node["output"] or "", re.split("[,)]", node["operands"])[0])
    if line.operator == "ts::fused":
        line.kernel = kernel[1] if (kernel := re.search(r" kernel\((.*)\) func\(", bare)) else ""
    return line


def parse(text: str, mode_on_entry: str = UNKNOWN) -> list[Function]:
    functions: list[Function] = []
    groups: list[Line] = []
    for raw in text.split("\n"):
        bare = _STRING.sub('""', raw)  # a string may hold anything that looks like syntax
        if bare.startswith(("func ", "^")):
            if bare.startswith("func "):
                functions.append([])
            unwind = re.search(r" unwind \^(\d+)", bare)
            functions[-1].append(Block(raw.removesuffix(" {").removesuffix(":"), int(unwind[1]) if unwind else None))
        elif bare.strip() == "}":
            del groups[-1:]
        elif bare.startswith(" "):
            block, line = functions[-1][-1], _line(raw, bare)
            (groups[-1].body if groups else block.lines).append(line)
            if line.kernel is not None:
                groups.append(line)
            elif not line.operator and not groups:
                block.targets = [int(number) for number in re.findall(r"\^(\d+)", bare)]
    for function in functions:
        _find_modes(function, mode_on_entry)
    return functions


def walk(lines: list[Line]) -> Iterator[Line]:
    for line in lines:
        yield line
        yield from walk(line.body)


def _either(known: str | None, mode: str) -> str:
    return mode if known in (None, mode) else UNKNOWN


def _mode_after(line: Line, mode: str, saved: dict[str, str]) -> str:
    if line.operator in ("aten::is_grad_enabled", "mode::enter_inference"):
        saved[line.output] = _either(saved.get(line.output), mode)
    if line.operator == "mode::enter_inference":
        return {"True": INFERENCE, "False": GRAD_ON}.get(line.first_operand, UNKNOWN)
    if line.operator == "mode::exit_inference":
        return saved.get(line.first_operand, UNKNOWN)
    if line.operator == "aten::set_grad_enabled" and mode != INFERENCE:
        return ({"True": GRAD_ON, "False": GRAD_OFF} | saved).get(line.first_operand, UNKNOWN)
    return mode


def _find_modes(function: Function, on_entry: str) -> None:
    """Gives each line the mode that it runs in; for a switch, the one that it sets."""
    entries: dict[int, str] = {0: on_entry}
    saved: dict[str, str] = {}
    before = None
    while before != (entries, saved):
        before = dict(entries), dict(saved)
        for index, block in enumerate(function):
            if (mode := entries.get(index)) is None:
                continue
            for line in block.lines:
                is_switch = line.operator.endswith(("_grad_enabled", "_inference"))
                if block.unwind is not None and not is_switch and (line.operator or line.text.startswith("raise")):
                    entries[block.unwind] = _either(entries.get(block.unwind), mode)
                mode = _mode_after(line, mode, saved)
                for each in walk([line]):
                    each.mode = mode
            for target in block.targets:
                entries[target] = _either(entries.get(target), mode)
