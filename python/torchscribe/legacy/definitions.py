"""What an archive's code declares: classes, functions, types and constants. All is read from syntax, on first use."""

from __future__ import annotations

import ast
import collections
import dataclasses
import enum
import functools
import re
from typing import Any

import torch

from .container import Container
from .errors import damaged
from .sources import CodeFile
from .syntax import Parser, dotted_name

NATIVE_CLASSES = "__torch__.torch.classes."
_MANGLING = re.compile(r"___torch_mangle_\d+\.")
_KINDS = ("Module", "NamedTuple", "Enum", "Interface", "ModuleInterface", "object")
_NAME_LISTS = ("__parameters__", "__buffers__", "__forward_pre_hooks__", "__forward_hooks__")
_SYNONYMS = {"None": "NoneType", "Scalar": "number", "Layout": "int", "MemoryFormat": "int", "ScalarType": "int"}


@dataclasses.dataclass(frozen=True)
class Type:
    """A type as TorchScript spells it, but `Optional` is a `Union`. One of the archive's own is named by its kind."""

    name: str
    parts: tuple[Type, ...] = ()
    cls: Class | None = None

    def __str__(self) -> str:
        if self.cls:
            return self.cls.short_name
        return f"{self.name}[{', '.join(map(str, self.parts))}]" if self.parts else self.name


@dataclasses.dataclass(eq=False)
class Function:
    name: str
    tree: ast.FunctionDef
    file: CodeFile


class Class:
    def __init__(self, library: Library, name: str, tree: ast.ClassDef, file: CodeFile) -> None:
        self.library, self.file, self.tree = library, file, tree
        self.name, self.short_name = _MANGLING.sub("", name), tree.name
        self.kind = dotted_name(tree.bases[0]) if tree.bases else "object"
        if self.kind not in _KINDS or tree.bases[1:]:
            raise file.damage(tree, "TorchScript has no such base class")
        self.methods: dict[str, Function] = {}
        self.lists: dict[str, list[str]] = {name: [] for name in _NAME_LISTS}
        self._annotations: dict[str, ast.expr] = {}
        self._constants: dict[str, ast.expr] = {}
        for statement in tree.body:
            self._declare(statement)

    def _declare(self, statement: ast.stmt) -> None:
        match statement:
            case ast.FunctionDef(name):
                self.methods[name] = Function(f"{self.short_name}.{name}", statement, self.file)
            case ast.AnnAssign(ast.Name(name), annotation, None):
                self._annotations[name] = annotation
            case ast.Assign([ast.Subscript(ast.Name("__annotations__"), ast.Constant(str(name)))], annotation):
                self._annotations[name] = annotation
            case ast.Assign([ast.Name(name)], ast.List(items)) if name in _NAME_LISTS:
                self.lists[name] = [str(self.library.literal(item, self.file)) for item in items]
            case ast.Pass() | ast.Assign([ast.Name("__annotations__")], ast.List([])):
                pass
            case ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                self._constants[name] = value
            case ast.Assign([ast.Name(name)], ast.Constant() as value) if self.kind == "Enum":
                self._constants[name] = value
            case _:
                raise self.file.damage(statement, "TorchScript does not write this in a class")

    @functools.cached_property
    def attributes(self) -> dict[str, Type]:
        return {name: self.library.type_of(node, self.file) for name, node in self._annotations.items()}

    @functools.cached_property
    def constants(self) -> dict[str, Any]:
        return {name: self.library.literal(node, self.file) for name, node in self._constants.items()}

    @functools.cached_property
    def python(self) -> Any:
        """A Python class for its instances. It has none of the archive's methods: those exist only as syntax."""
        try:
            made = self._python(self.short_name, self.name.rpartition(".")[0])
        except (ValueError, TypeError) as error:
            raise self.file.damage(self.tree, str(error)) from None
        self.library.classes[made] = self
        return made

    def _python(self, name: str, module: str) -> Any:
        if self.kind == "NamedTuple":
            return collections.namedtuple(name, self._annotations, rename=True, module=module)
        if self.kind != "Enum":
            return type(name, (torch.nn.Module,) if self.kind == "Module" else (), {"__module__": module})
        if any(member.startswith("_") and member.endswith("_") for member in self.constants):
            raise ValueError("a member of this enum has a reserved name")
        return enum.Enum(name, self.constants, module=module)


class Library:
    def __init__(self, container: Container) -> None:
        self.container = container
        self.constants: tuple[Any, ...] = ()
        self.classes: dict[type, Class] = {}  # by their Python classes
        self._parser = Parser()
        self._files: dict[str, dict[str, Class | Function]] = {}

    def find(self, name: str) -> Class | Function | None:
        """The class or function with a qualified name."""
        module, _, last = name.rpartition(".")
        if module not in self._files:
            self._files[module] = self._read(module)
        return self._files[module].get(last)

    def class_named(self, name: str) -> Class:
        if not isinstance(found := self.find(name), Class):
            raise damaged(f"its code has no class `{name[:200]}`")
        return found

    def _read(self, module: str) -> dict[str, Class | Function]:
        path = f"code/{module.replace('.', '/')}.py"
        if path not in self.container:
            return {}
        file = CodeFile(self.container, path)
        found: dict[str, Class | Function] = {}
        for statement in self._parser.parse(path, file.lines):
            match statement:
                case ast.ClassDef(name):
                    found[name] = Class(self, f"{module}.{name}", statement, file)
                case ast.FunctionDef(name):
                    found[name] = Function(name, statement, file)
                case ast.Pass() | ast.Assign([ast.Name("op_version_set")], ast.Constant()):
                    pass
                case _:
                    raise file.damage(statement, "TorchScript does not write this outside a function")
        return found

    def type_of(self, node: ast.expr | None, file: CodeFile) -> Type:
        match node:
            case None:
                return Type("Tensor")
            case ast.Constant(None):
                return Type("NoneType")
            case ast.Subscript(ast.Name(name), key) if not isinstance(key, ast.Slice):
                parts = tuple(self.type_of(part, file) for part in (key.elts if isinstance(key, ast.Tuple) else [key]))
                if name in ("Tuple", "Union") or len(parts) == 1 + (name == "Dict"):
                    return Type("Union", (*parts, Type("NoneType"))) if name == "Optional" else Type(name, parts)
            case ast.Name(name) if name not in ("List", "Dict", "Union", *_KINDS):
                return Type(_SYNONYMS.get(name, name))
            case ast.Attribute() if (name := dotted_name(node)).startswith(NATIVE_CLASSES):
                return Type(name)
            case ast.Attribute() if isinstance(cls := self.find(dotted_name(node)), Class):
                return Type(cls.kind, cls=cls)
        raise file.damage(node, "this is not a type")

    def literal(self, node: ast.expr, file: CodeFile) -> Any:
        """The value of a default or of a constant."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Tuple(items):
                return tuple(self.literal(item, file) for item in items)
            case ast.List(items):
                return [self.literal(item, file) for item in items]
            case ast.Dict(keys, values) if all(isinstance(key, (ast.Constant, ast.Attribute)) for key in keys):
                return {self.literal(k, file): self.literal(v, file) for k, v in zip(keys, values) if k}
            case ast.Call(ast.Name("annotate"), [_, inner], []):
                return self.literal(inner, file)
            case ast.Call(ast.Attribute(ast.Name("torch"), "device"), [ast.Constant(str(name))], []):
                try:
                    return torch.device(name)
                except RuntimeError as error:
                    raise file.damage(node, str(error)) from None
            case ast.Call(callee, items, []) if isinstance(cls := self.find(dotted_name(callee)), Class):
                if cls.kind == "NamedTuple" and len(items) == len(cls.python._fields):
                    return cls.python._make(self.literal(item, file) for item in items)
            case ast.Attribute(ast.Name("CONSTANTS"), name) if re.fullmatch(r"c\d{1,9}", name):
                if int(name[1:]) < len(self.constants):
                    return self.constants[int(name[1:])]
            case ast.Attribute(owner, name) if isinstance(cls := self.find(dotted_name(owner)), Class):
                if cls.kind == "Enum" and name in cls.python.__members__:
                    return cls.python[name]
        raise file.damage(node, "the archive defines no such constant")
