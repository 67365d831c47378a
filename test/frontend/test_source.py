"""Source as editors, archives and notebooks keep it, and source that is no longer what was imported."""

import ast
import importlib.util
import linecache
import os
import sys
import zipfile
import zipimport

import pytest
import torch
from assembly import reloaded

import torchscribe as ts

ONE = torch.ones(1)
EDITED = "has changed since it was imported"


def refusal(target):
    with pytest.raises(ts.CompileError) as caught:
        ts.script(target)
    return str(caught.value)


def run_spec(spec):
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def import_file(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return run_spec(importlib.util.spec_from_file_location("model", path))


def import_zipped(path, content):
    with zipfile.ZipFile(path.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model.py", content)
    return run_spec(zipimport.zipimporter(str(path.with_suffix(".zip"))).find_spec("model"))


@pytest.fixture
def cell(monkeypatch):
    """Runs text as a notebook does: one statement at a time, with the source in `linecache`."""

    def run(text, name="<cell 7>"):
        monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
        namespace = {}
        for statement in ast.parse(text).body:
            exec(compile(ast.Module([statement], []), name, "exec"), namespace)
        return namespace

    return run


CLEAN = '''\
import random
import torch


class Größe:
    def __init__(self, é):
        self.__été = é

    def länge(self, *, à):
        return self.__été * à


def scale(é):
    """ñ"""
    text = """ü
ö"""
    pair = (lambda x: x + len("ß")), (lambda x: x * len(text))
    if é.sum() > 0:
        é = pair[0](é) + \\
            pair[1](é)
    return Größe(torch.relu(é)).länge(à=2)


def jitter(é):
    if é.dim():
        return len("ñü") + random.random()


def pick(é):
    return ("ñü", é[5])
'''
FORMS = {
    "clean": CLEAN.encode(),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "mixed ends": CLEAN.replace(":\n", ":\r\n").encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs": CLEAN.replace("    ", "\t").encode(),
    "latin-1": ("# coding: latin-1\n" + CLEAN).encode("latin-1"),
    "cp1252": ("#!/bin/python\r\n# -*- coding: cp1252 -*- €\r\n" + CLEAN.replace("\n", "\r\n")).encode("cp1252"),
    "gb18030": ("# vim: set fileencoding=gb18030 : 模型\n" + CLEAN).encode("gb18030"),
    "no last newline": CLEAN.rstrip().encode(),
    "other separators": CLEAN.replace("\n\n\n", "\n\f\n# \u2028 \x85 \x1c \v\n").encode(),
    "decomposed names": CLEAN.replace("é", "e\u0301").encode(),
}
if sys.version_info < (3, 14):  # which cannot import such a file
    FORMS["stray bytes in a comment"] = CLEAN.encode().replace(b"import torch", b"import torch  # \xa9 2024")


@pytest.mark.parametrize("load", [import_file, import_zipped])
@pytest.mark.parametrize("form", FORMS)
def test_source_as_editors_save_it(tmp_path, load, form):
    module = load(tmp_path / "saved.py", FORMS[form])
    assert reloaded(ts.script(module.scale))(é=ONE) == module.scale(ONE) == 10

    place, line, caret = refusal(module.jitter).splitlines()[:3]
    assert f".py:{module.jitter.__code__.co_firstlineno + 2}:" in place
    assert line[caret.index("^") : len(caret)] == "random.random()"
    assert line.count("\t") == caret.count("\t")

    with pytest.raises(IndexError) as caught:
        reloaded(ts.script(module.pick))(ONE)
    assert 'return ("ñü", ' in caught.value.__notes__[0] and "\r" not in caught.value.__notes__[0]


@pytest.mark.parametrize("folder", ["a b", "模型", "\"'\\$(x)`;*", "new\nline", os.fsdecode(b"caf\xe9")])
def test_source_in_any_folder(tmp_path, folder):
    module = import_file(tmp_path / folder / "model.py", CLEAN.encode())
    program = ts.script(module.pick)
    with pytest.raises(IndexError) as caught:
        program(ONE)
    assert folder.encode(errors="replace").decode() in caught.value.__notes__[0]
    with pytest.raises(IndexError) as caught:
        reloaded(program)(ONE)
    assert 'File "model.py"' in caught.value.__notes__[0]


def test_function_without_source():
    made = {}
    exec("def guarded(x):\n try: return x + 1\n finally: print()", made)
    assert "neither a file nor in `linecache`" in refusal(made["guarded"])


def test_source_of_a_notebook_cell(cell):
    namespace = cell("import torch\ndef f(x):\n    return torch.relu(x) + 3\n")
    assert ts.script(namespace["f"])(ONE) == 4


def test_a_cell_whose_name_was_used_again_is_noticed(cell):
    first = cell("def f(x):\n    return x + 3\n")["f"]
    cell("def f(x):\n    return x + 4\n")
    assert EDITED in refusal(first)


LAMBDAS = """\
import torch
def make(a, b):
    return [lambda x: x * 2, lambda x: x * 3, lambda x: x * a, lambda x: x * b, lambda x: torch.neg(x), lambda x: x * 2]
flat = make(5, 7)
outer = lambda x: (lambda x: x + 1)(x) * 10; inner = (lambda x: lambda x: x - 4)(0)
default = lambda x, f=lambda x: x * 6: x; constants = [lambda x: 1, lambda x: 1.0, lambda x: True]
functions = [*flat, outer, inner, default.__defaults__[0], *constants]
"""


def test_lambdas_on_one_line_are_told_apart(tmp_path):
    for function in import_file(tmp_path / "lambdas.py", LAMBDAS.encode()).functions:
        assert repr(ts.script(function)(ONE)) == repr(function(ONE))


ORIGINAL = """\
def make(a, b):
    def scale(x, y=2):
        try:
            x = x * a
        except TypeError:
            pass
        return x * 1 + y
    return scale, b
scale, _ = make(3, 5)
"""
EDITS = {
    "a constant": ("x * 1 ", "x * 300 "),
    "a constant of the same length": ("x * 1 ", "x * 2 "),
    "the type of a constant": ("x * 1 ", "x * 1.0 "),
    "an operator": ("+ y", "- y"),
    "a captured name": ("x * a", "x * b"),
    "the kind of a parameter": ("y=2", "*y"),
    "a handler": ("TypeError", "NameError"),
    "the name": ("def scale", "def other"),
    "the line": ("def make", "\ndef make"),
    "a syntax error": ("pass", "pass)"),
    "a null character": ("pass", "pass\0"),
    "the encoding": ("def make", "# coding: none\ndef make"),
    "everything": (ORIGINAL, ""),
}


@pytest.mark.parametrize("folder", ["project", "site-packages"])
@pytest.mark.parametrize("edit", EDITS)
def test_edited_source_is_noticed(tmp_path, monkeypatch, folder, edit):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    path = tmp_path / folder / "edited.py"
    module = import_file(path, ORIGINAL.encode())
    path.write_text(ORIGINAL.replace(*EDITS[edit]))
    assert f"{path} {EDITED}" in refusal(module.scale)


def test_an_edit_is_noticed_after_the_new_source_was_imported_too(tmp_path):
    path = tmp_path / "edited.py"
    old = import_file(path, ORIGINAL.encode())
    new = import_file(path, ORIGINAL.replace("x * 1 ", "x * 10 ").encode())
    assert ts.script(new.scale)(ONE) == 32
    assert EDITED in refusal(old.scale)


def test_an_edit_that_leaves_the_function_as_it_was_is_harmless(tmp_path):
    path = tmp_path / "edited.py"
    module = import_file(path, ORIGINAL.encode())
    path.write_text(ORIGINAL.replace("x * 1 + y", "x*1 + y  # a comment") + "unrelated = 1\n")
    assert ts.script(module.scale)(ONE) == 5


def test_deleted_source_is_named(tmp_path):
    path = tmp_path / "deleted.py"
    module = import_file(path, ORIGINAL.encode())
    path.unlink()
    assert f"{path}, which is neither a file" in refusal(module.scale)
