#!/usr/bin/env python3
"""Draws the speed-ups in compare.py's output: `tools/bench/compare.py | tools/bench/chart.py > docs/speed.svg`."""

from __future__ import annotations

import math
import re
import sys

LEFT, ROW, PER_DOUBLING = 130, 22, 80


def main() -> int:
    found = re.findall(r"^(\w+) [ \d.-]+ ([\d.]+)x$", sys.stdin.read(), re.MULTILINE)
    rows = sorted(((name, float(ratio)) for name, ratio in found), key=lambda row: -row[1])
    if not rows:
        print("chart.py: standard input has no line of compare.py's table", file=sys.stderr)
        return 1
    doublings, bottom = max(1, math.ceil(math.log2(rows[0][1]))), 34 + ROW * len(rows)
    size = f'width="{LEFT + PER_DOUBLING * doublings + 60}" height="{bottom + 24}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">')
    print(f'<rect {size} fill="white"/><text x="{LEFT}" y="18">Speed-up over the fastest peer (log scale)</text>')
    for power in range(doublings + 1):
        x = LEFT + PER_DOUBLING * power
        print(f'<path d="M{x} 28V{bottom}" stroke="#ccc"/>')
        print(f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{2**power}&#215;</text>')
    for index, (name, ratio) in enumerate(rows):
        y, length = 34 + ROW * index, PER_DOUBLING * math.log2(ratio)
        print(f'<text x="{LEFT - 8}" y="{y + 12}" text-anchor="end">{name}</text>')
        print(f'<path d="M{LEFT} {y + 8}h{length:.0f}" stroke="#3b6fb6" stroke-width="15"/>')
        print(f'<text x="{LEFT + max(length, 0) + 5:.0f}" y="{y + 12}">{ratio:.1f}</text>')
    print("</svg>")
    return 0


if __name__ == "__main__":
    sys.exit(main())
