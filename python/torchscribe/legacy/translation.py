"""Rewrites a function of an archive into Python that the frontend compiles.

The result has no attribute, subscript, operator or global name. Each has become a call of a constant that holds one of
this package's functions, which checks its operands. That is what keeps the archive's code from reaching anything else.
"""

from __future__ import annotations

import ast
import collections
from typing import TYPE_CHECKING, Any

from . import intrinsics, operators
from .definitions import Class, Function, Type
from .prelude import containers
from .syntax import dotted_name

if TYPE_CHECKING:
    from .instances import Instances

_SPELLINGS = {
    "int": "aten::Int",
    "float": "aten::Float",
    "bool": "aten::Bool",
    "str": "aten::str",
    "sorted": "aten::sorted",
    "print": "prim::Print",
    "awaitable": "prim::awaitable",
    "torch.autograd.grad": "aten::grad",
    "torch.autograd.backward": "aten::backward",
}
# Where a value of the right type costs nothing, an unset variable gets one, and so stays unboxed.
_PLACEHOLDERS = {"int": 0, "float": 0.0, "bool": False, "str": ""}


def _operator_name(callee: str) -> str | None:
    match callee.split("."):
        case ["torch", name]:
            return f"aten::{name}"
        case ["ops", namespace, name]:
            return f"{namespace}::{name}"
    return _SPELLINGS.get(callee)


def _constant(value: Any) -> ast.expr:
    """It may hold any object, since the tree never reaches Python's own compiler."""
    return ast.Constant(value)


def _call(function: Any, *arguments: Any) -> ast.expr:
    """An argument that is not syntax is a constant."""
    nodes = [one if isinstance(one, ast.expr) else ast.Constant(one) for one in arguments]
    return ast.Call(ast.Constant(function), nodes, [])


def _assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _traced_numbers(tree: ast.AST) -> dict[str, bool]:
    """The tracer makes a tensor of every size, and an int of that again wherever it is used as a size.

    This gives the variables that hold such a tensor and never change, and for each whether the tensor is needed at all.
    """
    changes, uses, made = collections.Counter[str](), collections.Counter[str](), []
    for node in ast.walk(tree):
        match node:
            case ast.Name(name):
                uses[name] += 1
            case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(_, "NumToTensor"), [_], [])):
                made.append(name)
                changes[name] += 1
            case ast.Assign([target]) | ast.AnnAssign(target) | ast.For(target):
                changes.update(part.id for part in ast.walk(target) if isinstance(part, ast.Name))
            case ast.Call(ast.Name("int"), [ast.Name(name)], []):
                uses[name] -= 1
            case ast.Call(ast.Attribute(_, operator), [ast.Name(name), *_]) if operator.endswith("_"):
                changes[name] += 1
    return {name: uses[name] > 1 for name in made if changes[name] == 1}


class _Translator:
    def __init__(self, function: Function, instances: Instances) -> None:
        self.file, self.instances, self.library = function.file, instances, instances.library
        self.locals: set[str] = set()
        self.numbers = _traced_numbers(function.tree)

    def type(self, node: ast.expr) -> Type:
        return self.library.type_of(node, self.file)

    def function(self, tree: ast.FunctionDef) -> ast.FunctionDef:
        names = [parameter.arg for parameter in tree.args.args]
        self.locals.update(names)
        for default in filter(None, tree.args.defaults):  # every call passes all arguments, so these are only checked
            self.library.literal(default, self.file)
        arguments = ast.arguments([ast.arg(name) for name in names], [], None, [], [], None, [])
        made = ast.FunctionDef(tree.name, arguments, self.block(tree.body), [])  # type: ignore[call-overload,unused-ignore]
        return ast.copy_location(made, tree)

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        return [ast.copy_location(made, node) for node in body for made in self.statement(node)]

    def statement(self, node: ast.stmt) -> list[ast.stmt]:
        match node:
            case ast.Assign([ast.Name(name)], ast.Call(_, [number])) if name in self.numbers:
                kept = _assign(f"{name} as a number", self.expression(number))
                self.locals.add(name)
                tensor = self.operator("prim::NumToTensor", ast.Name(f"{name} as a number", ast.Load()))
                return [kept, _assign(name, tensor)] if self.numbers[name] else [kept]
            case ast.Assign([ast.Attribute(subject, name)], value):
                return [ast.Expr(_call(self.instances.set, self.expression(subject), name, self.expression(value)))]
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                computed = self.expression(value)
                return [ast.Assign([self.target(target)], computed)]
            case ast.Expr(value):
                return [ast.Expr(self.expression(value))]
            case ast.Return(ast.expr() as value):
                return [ast.Return(self.expression(value))]
            case ast.Pass():
                return []
            case ast.If(test, body, otherwise):
                return [ast.If(self.expression(test), self.block(body), self.block(otherwise))]
            case ast.While(test, body):
                return [ast.While(self.expression(test), self.block(body), [])]
            case ast.For(target, ast.Call(ast.Name("range"), [count], []), body):
                steps = _call(range, self.operator("aten::Int", self.expression(count)))
                return [ast.For(self.target(target), steps, self.block(body), [])]
            case ast.With([ast.withitem(manager, target)], body):
                held = ast.Name(f"manager {node.lineno}", ast.Load())
                start = _assign(held.id, self.expression(manager))
                enter = _call(self.instances.call, held, "__enter__")
                entered = ast.Assign([self.target(target)], enter) if target else ast.Expr(enter)
                leave = ast.Expr(_call(self.instances.call, held, "__exit__", None, None, None))
                return [start, entered, ast.Try(self.block(body), [], [], [leave])]
            case ast.FunctionDef(name, ast.arguments(args=[])):
                outer = set(self.locals)
                made = self.function(node)
                self.locals = outer | {name}  # Python would look for an inner name among its builtins
                return [made]
        raise self.file.damage(node, "TorchScript does not write this in a function")

    def target(self, node: ast.expr) -> ast.expr:
        names = node.elts if isinstance(node, ast.Tuple) else [node]
        if not all(isinstance(name, ast.Name) for name in names):
            raise self.file.damage(node, "TorchScript does not assign to this")
        self.locals.update(map(dotted_name, names))
        stores: list[ast.expr] = [ast.Name(dotted_name(name), ast.Store()) for name in names]
        return ast.Tuple(stores, ast.Store()) if isinstance(node, ast.Tuple) else stores[0]

    def operator(self, name: str, *operands: Any) -> ast.expr:
        return _call(operators.named(name, self.library.container.version), *operands)

    def expressions(self, nodes: list[Any]) -> list[Any]:
        return [self.expression(node) for node in nodes]

    def global_name(self, node: ast.expr) -> str:
        name = dotted_name(node)
        return "" if name.partition(".")[0] in self.locals else name

    def expression(self, node: ast.expr) -> ast.expr:
        return ast.copy_location(self._expression(node), node)

    def _expression(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.Constant():
                return node
            case ast.Name(name) if name in self.locals:
                return node
            case ast.Tuple(items) | ast.List(items):
                return type(node)(self.expressions(items), ast.Load())
            case ast.Dict(keys, values):
                return ast.Dict(self.expressions(keys), self.expressions(values))
            case ast.Attribute() if (name := self.global_name(node)).startswith(("__torch__.", "CONSTANTS.")):
                if isinstance(function := self.library.find(name), Function):
                    return _constant(self.instances.callable(function))
                return _constant(self.library.literal(node, self.file))
            case ast.Attribute(subject, name):
                return _call(self.instances.get, self.expression(subject), name)
            case ast.Subscript(subject, ast.Slice(start, stop)):
                return self.operator("prim::TupleSlice", *self.expressions([subject, start, stop]))
            case ast.Subscript(ast.Call(callee, [tensor], []), index) if self.global_name(callee) == "torch.size":
                return self.operator("aten::size", *self.expressions([tensor, index]))
            case ast.Subscript(subject, key):
                return self.operator("aten::__getitem__", *self.expressions([subject, key]))
            case ast.Call(callee, operands, keywords):
                name = self.global_name(callee)
                if name == "int" and len(operands) == 1 and (number := dotted_name(operands[0])) in self.numbers:
                    return self.operator("aten::Int", ast.Name(f"{number} as a number", ast.Load()))
                if operator := _operator_name(name):
                    call: Any = self.operator(operator, *self.expressions(operands))
                    call.keywords = [ast.keyword(keyword.arg, self.expression(keyword.value)) for keyword in keywords]
                    return call
                if not keywords:
                    return self.special_form(name, operands) or self.call(name, callee, operands)
        raise self.file.damage(node, "TorchScript has nothing of this name or form")

    def special_form(self, name: str, operands: list[ast.expr]) -> ast.expr | None:
        match name, operands:
            case "annotate", [type_, ast.Call(ast.Attribute(tensor, "tolist"), [], [])]:
                return _call(intrinsics.to_list, self.expression(tensor), self.type(type_))
            case "annotate", [type_, ast.List([])]:
                return _call(intrinsics.empty_list, self.type(type_))
            case "annotate", [type_, value]:
                return _call(containers.annotated, self.expression(value), self.type(type_).name)
            case "unchecked_cast", [type_, value]:
                return _call(intrinsics.cast, self.expression(value), self.type(type_))
            case "isinstance", [value, types]:
                options = types.elts if isinstance(types, ast.Tuple) else [types]
                return _call(
                    containers.is_instance, self.expression(value), Type("Union", tuple(map(self.type, options)))
                )
            case "uninitialized", [type_]:
                return _constant(_PLACEHOLDERS.get(self.type(type_).name, intrinsics.UNSET))
            case "getattr", [subject, ast.Constant(str(attribute))]:
                return _call(self.instances.get, self.expression(subject), attribute)
            case "fork", [function]:  # it runs at once, and its future is its result
                return _call(intrinsics.call, self.expression(function))
        return None

    def call(self, name: str, callee: ast.expr, operands: list[ast.expr]) -> ast.expr:
        if name.endswith(".__new__") and isinstance(cls := self.library.find(name.removesuffix(".__new__")), Class):
            return _call(intrinsics.new, cls)
        if isinstance(cls := self.library.find(name), Class):
            return _call(intrinsics.new, cls, *self.expressions(operands))
        if isinstance(callee, ast.Attribute) and not name:
            return _call(self.instances.call, self.expression(callee.value), callee.attr, *self.expressions(operands))
        return _call(intrinsics.call, *self.expressions([callee, *operands]))


def translate(function: Function, instances: Instances) -> ast.FunctionDef:
    return ast.fix_missing_locations(_Translator(function, instances).function(function.tree))
