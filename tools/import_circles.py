#!/usr/bin/env python3
"""Fails if Python files import one another in a circle that is large, or that leaves its folder."""

from __future__ import annotations

import sys

import grimp

MOST_FILES = 8
PACKAGE = "torchscribe"


def main() -> int:
    graph = grimp.build_graph(PACKAGE, cache_dir=None)
    for importer in graph.find_modules_that_directly_import(PACKAGE):  # as an import of the native module shows
        graph.remove_import(importer=importer, imported=PACKAGE)
    circles = {
        frozenset(graph.find_upstream_modules(one) & graph.find_downstream_modules(one) | {one})
        for one in graph.modules
    }
    faulty = [one for one in circles if len(one) > MOST_FILES or len({name.rpartition(".")[0] for name in one}) > 1]
    for circle in faulty:
        print("these import one another:", *sorted(circle))
    print(f"the largest circle of imports has {max(map(len, circles))} files")
    return int(bool(faulty))


if __name__ == "__main__":
    sys.exit(main())
