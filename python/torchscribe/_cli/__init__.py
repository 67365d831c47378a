"""The `torchscribe` command. docs/command-line.md describes it."""

from __future__ import annotations

import argparse
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from .._installation import PACKAGE, version
from .._narrow import PRECISIONS
from ..frontend import CompileError, InternalError
from . import bundling, checking, commands, inspection, warming
from .sources import printable

_MODEL = """FILE.py:NAME or MODULE:NAME. NAME is a module or a function. A class, or a function that needs no argument,
is called to make one; NAME(8, bias=False) passes literals"""
_INPUTS = """the arguments of a call: a .safetensors file of tensors named after the parameters, a torch.save file, or
FILE.py:NAME or MODULE:NAME. The last three give a tensor, a tuple or a dict"""
_WEIGHTS = "a state_dict for the model: a .safetensors, .scribe or torch.save file"
_FREEZING = ("--freeze", "--precision", "--exclude")
_OPTIONS: dict[str, dict[str, Any]] = {
    "file": {"metavar": "FILE.scribe", "help": "a saved program"},
    "model": {"metavar": "MODEL", "help": _MODEL},
    "--inputs": {"metavar": "INPUTS", "help": _INPUTS},
    "--weights": {"metavar": "FILE", "help": _WEIGHTS},
    "--output": {"metavar": "FILE.scribe", "required": True, "help": "where to save the program"},
    "--freeze": {"action": "store_true", "help": "save it frozen: in eval mode, with constant weights"},
    "--precision": {"choices": PRECISIONS, "help": "save it frozen, with its layers' weights rounded to this"},
    "--exclude": {
        "metavar": "NAME",
        "action": "append",
        "default": [],
        "help": "a layer to leave unrounded; * is any text",
    },
    "--method": {"metavar": "NAME", "default": "forward", "help": "the method to call (default: forward)"},
    "--mmap": {"action": "store_true", "help": "map the file instead of reading it; it must then not change"},
    "--device": {"help": "put every tensor there, such as cpu or cuda:0"},
    "--library": {"metavar": "FILE.so", "action": "append", "default": [], "help": "load custom operators first"},
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)} (see --help)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="torchscribe", description="Compiles PyTorch code into a program that runs without Python.")
    parser.add_argument("--version", action="store_true", help="print the versions of torchscribe and PyTorch")
    parser.add_argument("--cmake-prefix", action="store_true", help="print the folder for CMAKE_PREFIX_PATH")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, run: Callable[[argparse.Namespace], None], *shared: str) -> Callable[..., None]:
        summary = _SUMMARIES[name]
        subparser = subparsers.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        subparser.set_defaults(run=run)

        def add(option: str, **settings: Any) -> None:
            short = ["-o"] if option == "--output" else []
            subparser.add_argument(*short, option, **_OPTIONS.get(option, {}) | settings)

        for option in (*shared, "--library"):
            add(option)
        return add

    add = command("compile", commands.compile_model, "model", "--output", "--weights", *_FREEZING)
    add("--inputs", help=f"examples, which give types and never sizes. They are {_INPUTS}")
    add("--eval", action="store_true", help="put the model in eval mode first")
    add("--mutable", metavar="NAME", action="append", default=[], help="an attribute that stays assignable")
    add("--extra-file", metavar="FILE", action="append", default=[], help="a file to carry along, under its base name")

    add = command("convert", commands.convert, "--output", *_FREEZING, "--device")
    add("archive", metavar="FILE.pt", help="what torch.jit.save wrote")

    add = command("inspect", inspection.run, "file", "--mmap")
    add("--json", action="store_true", help="print JSON")

    add = command("graph", commands.graph, "file", "--mmap", "--device")
    add("--output", metavar="FILE", required=False, help="write it there; a name that ends in .svg gives a picture")
    add("--inputs", help=f"specialise forward for {_INPUTS}")
    add("--no-grad", action="store_true", help="optimise for a call under torch.no_grad()")
    add("--saved", action="store_true", help="show the graph as it is saved, before any optimisation")

    add = command("check", checking.run, "file", "model", "--mmap", "--weights", "--method", "--device")
    add("--inputs", action="append", required=True, help=f"{_INPUTS}. Repeat it for further calls")
    add("--tolerance", type=float, metavar="X", help="relative and absolute (default: by dtype, 1e-4 for float32)")
    add(
        "--layers",
        type=int,
        default=5,
        metavar="N",
        help="how many of the narrow weights that cost most to list (default: 5)",
    )

    add = command("bundle", bundling.run, "file")
    add("--output", metavar="FOLDER", help="the folder to make")
    add("--cuda", action="store_true", help="add the CUDA libraries, even if the weights were saved from the CPU")

    add = command("warm", warming.run, "file", "--mmap", "--method")
    add("--inputs", action="append", required=True, help=f"{_INPUTS}. Repeat it for other dtypes and layouts")
    add("--cache", metavar="FOLDER", help="the cache to fill (default: the one that this user's programs use)")
    return parser


_SUMMARIES = {
    "compile": "compile a module or a function, and save it",
    "convert": "turn a TorchScript archive into a saved program",
    "inspect": "list a saved program's methods, weights, operators and versions",
    "graph": "show a saved program's graph, as text or as a picture",
    "check": "compare a saved program with its eager model",
    "bundle": "write a folder that runs a saved program with no Python and no compiler",
    "warm": "fill a kernel cache, for machines that have no C compiler",
}


def _one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{os.fsdecode(error.filename)}: {error.strerror}"
    return " ".join(line.strip() for line in str(error).splitlines()) or type(error).__name__


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.version or options.cmake_prefix:
        print(f"torchscribe {version()} (torch {torch.__version__})" if options.version else PACKAGE.resolve())
        return 0
    if options.command is None:
        parser.error(f"name a command: {', '.join(_SUMMARIES)}")
    try:
        for library in options.library:
            torch.ops.load_library(library)
        options.run(options)
        sys.stdout.flush()
        return 0
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # a reader such as `head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except CompileError as error:  # its further lines quote the source
        print(f"torchscribe {options.command}: {error}", file=sys.stderr)
    except InternalError:  # a report needs the whole traceback
        traceback.print_exc()
    except Exception as error:
        print(f"torchscribe {options.command}: {printable(_one_line(error))}", file=sys.stderr)
    return 1
