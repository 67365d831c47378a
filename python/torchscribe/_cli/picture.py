"""Draws a listing as SVG: a box for each block, coloured by grad mode, with its fused groups framed."""

from __future__ import annotations

from typing import Any
from xml.etree import ElementTree

from .listing import GRAD_OFF, GRAD_ON, INFERENCE, UNKNOWN, Block, Function, Line
from .sources import printable

_FILLS = {GRAD_ON: "#e4f3e1", GRAD_OFF: "#ffe2bd", INFERENCE: "#e6dcf7", UNKNOWN: "#ffffff"}
_INK, _HEADER, _FUSED, _ERROR = "#24292f", "#dde2e7", "#0b5cc4", "#c62828"
_ROW, _CHARACTER, _GAP, _MARGIN, _LANE, _INDENT = 18, 7.25, 18, 16, 10, 16  # in pixels
_COLUMNS = 130


def _lanes(spans: list[tuple[int, int]]) -> dict[tuple[int, int], int]:
    """A lane for each edge, such that edges that overlap differ. Short ones lie nearest to the blocks."""
    lanes: list[set[int]] = []
    chosen = {}
    for span in sorted(spans, key=lambda span: abs(span[0] - span[1])):
        covered = set(range(min(span), max(span) + 1))
        chosen[span] = next((index for index, taken in enumerate(lanes) if not taken & covered), len(lanes))
        if chosen[span] == len(lanes):
            lanes.append(set())
        lanes[chosen[span]] |= covered
    return chosen


def _jumps(function: Function) -> dict[tuple[int, int], int]:
    return _lanes([(at, to) for at, block in enumerate(function) for to in block.targets if to != at + 1])


def _unwinds(function: Function) -> dict[tuple[int, int], int]:
    return _lanes([(at, block.unwind) for at, block in enumerate(function) if block.unwind is not None])


def _room(lanes: list[dict[tuple[int, int], int]]) -> int:
    return _MARGIN + _LANE * (2 + max((lane for some in lanes for lane in some.values()), default=-1))


class _Picture:
    def __init__(self, left: int) -> None:
        self.root = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg")
        self.root.attrib |= {"font-family": "DejaVu Sans Mono, Menlo, Consolas, monospace", "font-size": "12"}
        self.background = self.add("rect", fill="#ffffff")
        self.fills = self.add("g")  # under all text and frames
        self.left, self.right, self.y = left, left + round(_COLUMNS * _CHARACTER) + _INDENT, _MARGIN

    def add(self, tag: str, parent: ElementTree.Element | None = None, /, **attributes: Any) -> ElementTree.Element:
        spelt = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        return ElementTree.SubElement(self.root if parent is None else parent, tag, spelt)

    def text(self, x: float, text: str, **style: Any) -> None:
        text, room = printable(text), int((self.right - x - _INDENT / 2) / _CHARACTER)
        element = self.add("text", x=round(x), y=self.y + _ROW - 5, **{"fill": _INK} | style)
        element.text = text if len(text) <= room else text[: room - 1] + "…"
        if len(text) > room:
            ElementTree.SubElement(element, "title").text = text

    def row(self, text: str, background: str, depth: int = 0, **style: Any) -> None:
        size = {"width": self.right - self.left, "height": _ROW + 6}  # the next row covers what is too much
        self.add("rect", self.fills, x=self.left, y=self.y, fill=background, **size)
        self.text(self.left + _INDENT * (depth + 0.5), text, **style)
        self.y += _ROW

    def frame(self, top: int, inset: int, **style: Any) -> None:
        width = self.right - self.left - 2 * inset
        self.add("rect", x=self.left + inset, y=top, width=width, height=self.y - top, fill="none", **style)

    def arrow(self, points: list[tuple[int, int]], colour: str, **style: Any) -> None:
        (before_x, before_y), (x, y) = points[-2:]
        dx, dy = (x > before_x) - (x < before_x), (y > before_y) - (y < before_y)
        head = [(x, y), (x - 7 * dx + 4 * dy, y - 7 * dy + 4 * dx), (x - 7 * dx - 4 * dy, y - 7 * dy - 4 * dx)]
        self.add("polyline", points=" ".join(f"{x},{y}" for x, y in points), fill="none", stroke=colour, **style)
        self.add("polygon", points=" ".join(f"{x},{y}" for x, y in head), fill=colour)

    def legend(self, title: str) -> None:
        self.text(self.left, title, font_weight="bold")
        self.y += _ROW + 4
        x: float = self.left
        entries: list[Any] = [(name, {"fill": fill, "stroke": _INK}) for name, fill in _FILLS.items()]
        entries += [("fused group", {"fill": "none", "stroke": _FUSED, "stroke_width": 2, "rx": 3})]
        for name, style in entries:
            self.add("rect", x=round(x), y=self.y + 3, width=16, height=12, **style)
            self.text(x + 22, name)
            x += 40 + len(name) * _CHARACTER
        self.arrow([(round(x), self.y + 9), (round(x) + 22, self.y + 9)], _ERROR, stroke_dasharray="4 3")
        self.text(x + 28, "on an error")
        self.y += _ROW + _GAP

    def line(self, line: Line, depth: int) -> None:
        fill, top = _FILLS[line.mode or UNKNOWN], self.y
        if line.kernel is None:
            return self.row(line.text, fill, depth)
        self.y += 3
        self.row(f"fused group: {line.kernel or 'generated kernels'}", fill, depth + 1, fill=_FUSED, font_weight="bold")
        self.row(line.text.removesuffix(" {"), fill, depth + 1)
        for inner in line.body:
            self.line(inner, depth + 2)
        self.frame(top + 3, 6 + _INDENT * depth, stroke=_FUSED, stroke_width=2, rx=6)
        self.y += 3

    def block(self, block: Block) -> tuple[int, int]:
        top = self.y
        self.row(block.header, _HEADER, font_weight="bold")
        for line in block.lines:
            self.line(line, 0)
        self.y += 6
        self.frame(top, 0, stroke=_INK)
        self.y += _GAP
        return top, self.y - _GAP

    def function(self, function: Function) -> None:
        boxes = [self.block(block) for block in function]
        for at, block in enumerate(function):
            if at + 1 in block.targets:
                self.arrow([(self.left + 40, boxes[at][1]), (self.left + 40, boxes[at + 1][0])], _INK)
        for (at, to), lane in _jumps(function).items():
            x, start, end = self.left - _LANE * (lane + 2), boxes[at][1] - _ROW // 2 - 6, boxes[to][0] + _ROW // 2
            self.arrow([(self.left, start), (x, start), (x, end), (self.left, end)], _INK)
        for (at, to), lane in _unwinds(function).items():
            x, start, end = self.right + _LANE * (lane + 2), boxes[at][0] + _ROW - 4, boxes[to][0] + 5
            self.arrow([(self.right, start), (x, start), (x, end), (self.right, end)], _ERROR, stroke_dasharray="4 3")
        self.y += _GAP


def draw(title: str, functions: list[Function]) -> str:
    picture = _Picture(_room([*map(_jumps, functions)]))
    picture.legend(title)
    for function in functions:
        picture.function(function)
    size = {"width": str(picture.right + _room([*map(_unwinds, functions)])), "height": str(picture.y)}
    picture.root.attrib |= size | {"viewBox": f"0 0 {size['width']} {size['height']}"}
    picture.background.attrib |= size
    for element in picture.root:
        element.tail = "\n"
    return ElementTree.tostring(picture.root, encoding="unicode") + "\n"
