"""`warm`."""

from __future__ import annotations

import concurrent.futures
import copy
import itertools
import os
import warnings
from argparse import Namespace
from pathlib import Path

import torch

import torchscribe

from .. import _C
from .sources import Call, Mistake, doing, find_call, method_of

_MODES = (torch.no_grad, torch.inference_mode, torch.enable_grad)


def _call_in_each_mode(options: Namespace, inputs: str, call: Call) -> None:
    """The code is specialised by mode. A program need not work in all of them: it may take gradients."""
    failures = []
    for mode in _MODES:
        method = method_of(torchscribe.load(options.file, "cpu", verify=False, mmap=options.mmap), options.method)
        try:
            with doing(f"for {inputs}, the program"), mode():
                for each in (copy.deepcopy(call), copy.deepcopy(call)):  # state may send the second another way
                    method(*each.arguments, **each.keywords)
        except Mistake as failure:
            failures.append(failure)
    if len(failures) == len(_MODES):
        raise failures[0]


def run(options: Namespace) -> None:
    method = method_of(torchscribe.load(options.file, "cpu", mmap=options.mmap), options.method)
    calls = {inputs: find_call(inputs, method) for inputs in options.inputs}
    if options.cache:
        # The service may well run as another user.
        Path(options.cache, "kernels").mkdir(0o755, parents=True, exist_ok=True)
        os.environ["TORCHSCRIBE_CACHE_DIR"] = options.cache

    def call_all() -> None:
        for inputs, call in calls.items():
            _call_in_each_mode(options, inputs, call)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torchscribe interprets its kernels")  # the cause is an error below
        sources = _C.c_sources_loaded_by(call_all)
    targets = _C.cpu_targets()
    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda job: _C.cache_c(*job), itertools.product(sources, targets)))
    count = f"{len(sources)} kernel{'s' * (len(sources) != 1)}"
    print(
        f"The cache holds {count} for this program, built for: {', '.join(targets)}"
        if sources
        else "This program needs no kernel built"
    )
