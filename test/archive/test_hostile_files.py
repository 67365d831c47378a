"""Damaged and forged files either load or raise ArchiveError, and those past a limit do so within bounds."""

import io
import json
import os
import random
import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
from archive.forging import HEADER_START, rewritten, with_header
from assembly import holder, saved

import torchscribe as ts

FILES = sorted(Path(__file__).with_name("old_files").glob("*.scribe"))
EDGES = [-1, 0, 1, 2, 2**31, 2**62, 2**63 - 1, None, True, "", "_parameters", "training", [], {}, {"same_as": 0}]


def load(data):
    return ts.load(io.BytesIO(data))


def test_two_thousand_bit_flips_are_all_noticed():
    draw = random.Random(0)
    data = saved(ts.script(torch.nn.Sequential(torch.nn.Linear(9, 9), torch.nn.BatchNorm1d(9))))
    for bit in draw.sample(range(8 * len(data)), 2000):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(ts.ArchiveError):
            load(damaged)


def places(node):
    for key in range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ():
        yield node, key
        yield from places(node[key])


def mutate(draw, metadata, records):
    if draw.random() < 0.4:
        words = re.findall(r"[\w.:]+|\W", metadata["torchscribe.ir"])
        at = draw.randrange(len(words))
        alike = [word for word in words if word[0].isdigit() == words[at][0].isdigit()]
        words[at : at + draw.choice([1, 1, 1, 5])] = [draw.choice(alike)]
        metadata["torchscribe.ir"] = "".join(words)
        return
    everywhere = list(places(records))
    node, key = draw.choice(everywhere)
    namesakes = [other[name] for other, name in everywhere if name == key]
    value = json.loads(json.dumps(draw.choice(draw.choice([EDGES, namesakes]))))
    if isinstance(node, dict) and isinstance(value, str) and draw.random() < 0.3:
        node[value] = node.pop(key)
    else:
        node[key] = value


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_seeded_forgeries(path):
    draw, loaded = random.Random(path.stem), 0
    for _ in range(250):
        forged = rewritten(path.read_bytes(), lambda metadata, records: mutate(draw, metadata, records))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                loaded += bool(load(forged).graph)
        except ts.ArchiveError as error:
            assert "checksum" not in str(error)
    assert 10 < loaded < 240


def small():
    return saved(holder("buffer", weight=torch.zeros(2, dtype=torch.long), label=None))


def with_ir(text):
    return rewritten(small(), lambda metadata, records: metadata.update({"torchscribe.ir": text}))


def with_records(**tables):
    return rewritten(small(), lambda metadata, records: [records[name].extend(rows) for name, rows in tables.items()])


def doubling_key():
    def container(kind, items):
        return {"value": {"kind": kind, "items": items, "attributes": {}}}

    slots = [container("tuple", [{"same_as": n - 1}] * 2 if n else []) for n in range(80)]
    return with_records(slots=[*slots, container("set", [{"same_as": 79}])])


def endless_indices():
    view = {"storage": 0, "dtype": "int64", "offset": 0}
    parts = [view | {"sizes": [1, 2**50], "strides": [0, 0]}, view | {"sizes": [2**50], "strides": [0]}]
    return with_records(tensors=[*parts, {"layout": "sparse_coo", "sizes": [3], "indices": 1, "values": 2}])


def chain_of_modules():
    module = {"class": "Link", "attributes": {}, "baked": []}
    links = [module | {"children": {"next": n + 2}} for n in range(100_000)]
    return with_records(modules=[*links, module | {"children": {}}])


PAST_LIMITS = {
    "limit of 100 MB": lambda: with_header(HEADER_START.ljust(100_000_001), b""),
    "8000000 items": lambda: with_header(HEADER_START + b'0000000000000000"},"x":[' + b"0," * 40_000_000 + b"0]}", b""),
    "more than 1000000 nodes": lambda: with_ir("func @f {" + "unreachable }func @f {" * 4_000_000 + "unreachable }"),
    "nested too deeply": lambda: with_ir("func @f { return " + "(" * 1_000_000),
    "a key has more than": doubling_key,
    "not stored one by one": endless_indices,
    "modules nest more than": chain_of_modules,
}

# Allows 1 GB beyond what the import took, and a minute of CPU time.
CAPPED = """
import resource, sys, torchscribe
taken = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (taken + 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for path in sys.argv[1:]:
    try:
        torchscribe.load(path)
    except torchscribe.ArchiveError as error:
        print(error)
"""


def test_files_past_a_limit_are_refused_under_caps_on_memory_and_time(tmp_path):
    paths = [tmp_path / str(index) for index in range(len(PAST_LIMITS))]
    for path, make in zip(paths, PAST_LIMITS.values()):
        path.write_bytes(make())
    env = os.environ | {"PYTHONPATH": str(Path(ts.__file__).parents[1])}
    run = subprocess.run([sys.executable, "-c", CAPPED, *paths], capture_output=True, text=True, env=env)
    for path in paths:
        path.unlink()
    assert run.returncode == 0, run.stderr
    for cause, line in zip(PAST_LIMITS, run.stdout.splitlines(), strict=True):
        assert cause in line


def test_what_loading_would_refuse_is_not_saved():
    with pytest.raises(ts.ArchiveError, match="in `table`, a key has more than"):
        saved(holder(table={tuple(range(2000)): 1}))
