"""Parses the code that TorchScript prints into Python's syntax tree.

It looks like Python, but any word may name an attribute and strings are escaped bytes. It has no operators, imports,
decorators or lambdas, so this grammar has none either.
"""

from __future__ import annotations

import ast
import codecs
import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

from .errors import damaged, refused

_DEEPEST, _MOST_TOKENS = 160, 2_000_000
_TOKEN = re.compile(
    r' *(?:(?P<name>[A-Za-z_]\w*)|(?P<number>\d+\.?\d*(?:[eE][+-]?\d+)?j?)|(?P<string>"(?:\\.|[^"\\])*")'
    r"|(?P<sign>->|[-+()\[\]{},:=.])|(?P<other>.))",
    re.ASCII,
)
_ESCAPE = re.compile(rb"\\(?:[0-3][0-7]{2}|[abfnrtv\\'\"])")
_WORDS: dict[str, Any] = {"None": None, "True": True, "False": False, "inf": math.inf, "nan": math.nan}
_WORDS |= {"infj": complex(0, math.inf), "nanj": complex(0, math.nan)}


class _Token(NamedTuple):
    kind: str  # name, number, string, sign, other, or "end" of a statement
    text: str
    line: int
    start: int
    end: int


def _tokens(lines: list[str]) -> Iterator[_Token]:
    depth = 0
    for number, line in enumerate(lines, 1):
        for match in _TOKEN.finditer(line := line.rstrip()):
            kind = match.lastgroup or ""
            yield _Token(kind, text := match[kind], number, *match.span(kind))
            depth += (text in "([{") - (text in ")]}")
        if line and depth <= 0:
            yield _Token("end", "\n", number, len(line), len(line))


class Parser:
    """Parses the files of one archive."""

    def __init__(self) -> None:
        self.allowance = _MOST_TOKENS

    def parse(self, name: str, lines: list[str]) -> list[ast.stmt]:
        self.name, self.lines, self.index, self.depth = name, lines, 0, 0
        self.tokens = list(itertools.islice(_tokens(lines), self.allowance + 1))
        self.allowance -= len(self.tokens)
        if self.allowance < 0:
            raise refused(f"its code has more than {_MOST_TOKENS:,} tokens")
        self.tokens += [_Token("end", "", len(lines), -1, -1)] * 2
        return self.statements(0)

    @property
    def next(self) -> _Token:
        return self.tokens[self.index]

    def fail(self, reason: str = "TorchScript does not write this") -> NoReturn:
        line = self.next.line
        raise damaged(f"{self.name}:{line}:{self.next.start + 1}: {reason}\n{line:5} | {self.lines[line - 1][:200]}")

    def accept(self, text: str) -> bool:
        found = self.next.text == text
        self.index += found
        return found

    def expect(self, text: str) -> None:
        if not self.accept(text):
            self.fail()

    def word(self) -> str:
        if self.next.kind != "name":
            self.fail()
        self.index += 1
        return self.tokens[self.index - 1].text

    def at(self, first: _Token, node: Any) -> Any:
        last = self.tokens[self.index - 1]
        node.lineno, node.col_offset, node.end_lineno, node.end_col_offset = (
            first.line,
            first.start,
            last.line,
            last.end,
        )
        return node

    def descend(self) -> None:
        self.depth += 1
        if self.depth > _DEEPEST:
            self.fail(f"the code nests more than {_DEEPEST} deep")

    def until(self, closer: str, item: Callable[[], Any]) -> list[Any]:
        items = []
        while not self.accept(closer):
            items.append(item())
            if self.next.text != closer:
                self.expect(",")
        return items

    # Statements

    def statements(self, column: int) -> list[ast.stmt]:
        body = []
        while self.next.start == column:
            body.append(self.statement())
        if self.next.start > column:
            self.fail("this line is indented wrongly")
        return body

    def block(self, header: _Token) -> list[ast.stmt]:
        self.expect(":")
        self.expect("\n")
        self.descend()
        body = self.statements(self.next.start) if self.next.start > header.start else []
        self.depth -= 1
        return body

    def statement(self) -> ast.stmt:
        first = self.next
        is_attribute = self.tokens[self.index + 1].text == ":"
        if first.text in ("def", "class", "if", "for", "while", "with") and not is_attribute:
            return self.at(first, self.compound(first, self.word()))
        node: Any
        if first.text in ("return", "pass") and not is_attribute:
            node = ast.Return(self.expressions()) if self.word() == "return" else ast.Pass()
        elif first.text == "import" and self.tokens[self.index + 1].text == "__torch__":
            self.word(), self.expression()  # old archives list what they refer to
            node = ast.Pass()
        else:
            target = self.expressions()
            annotation = self.expression() if self.accept(":") else None
            value = self.expressions() if self.accept("=") else None
            if annotation:
                node = ast.AnnAssign(target, annotation, value, 1)  # type: ignore[call-overload]
            else:
                node = ast.Assign([target], value) if value else ast.Expr(target)
        self.at(first, node)
        self.expect("\n")
        return node

    def compound(self, first: _Token, keyword: str) -> ast.stmt:
        if keyword == "def":
            return self.function(first)
        if keyword == "class":
            name, bases = self.word(), self.until(")", self.expression) if self.accept("(") else []
            return ast.ClassDef(name=name, bases=bases, body=self.block(first))  # type: ignore[call-arg,unused-ignore]
        subject = self.expression()
        if keyword == "for":
            self.expect("in")
            return ast.For(subject, self.expression(), self.block(first), [])
        if keyword == "while":
            return ast.While(subject, self.block(first), [])
        if keyword == "with":
            return ast.With(
                [ast.withitem(subject, self.expression() if self.accept("as") else None)], self.block(first)
            )
        body = self.block(first)
        return ast.If(
            subject, body, self.block(first) if self.next.start == first.start and self.accept("else") else []
        )

    def function(self, first: _Token) -> ast.stmt:
        """A parameter with no default has None among the defaults."""

        def parameter() -> tuple[ast.arg, Any]:
            start = self.next
            declared = self.at(start, ast.arg(self.word(), self.expression() if self.accept(":") else None))
            return declared, self.expression() if self.accept("=") else None

        name = self.word()
        self.expect("(")
        parameters = self.until(")", parameter)
        arguments = ast.arguments([], [p for p, _ in parameters], None, [], [], None, [d for _, d in parameters])
        returns = self.expression() if self.accept("->") else None
        return ast.FunctionDef(name, arguments, self.block(first), [], returns)  # type: ignore[call-overload,unused-ignore]

    # Expressions

    def expressions(self) -> ast.expr:
        first, items = self.next, [self.expression()]
        if self.next.text != ",":
            return items[0]
        while self.accept(",") and self.next.text not in ("=", ")", "]", "\n"):
            items.append(self.expression())
        return self.at(first, ast.Tuple(items, ast.Load()))

    def expression(self) -> ast.expr:
        first, depth = self.next, self.depth
        self.descend()
        node = self.at(first, self.atom())
        while self.next.text in (".", "(", "["):
            self.descend()
            if self.accept("."):
                node = ast.Attribute(node, self.word(), ast.Load())
            elif self.accept("("):
                given = self.until(")", self.argument)
                keywords = [one for one in given if isinstance(one, ast.keyword)]
                node = ast.Call(node, [one for one in given if not isinstance(one, ast.keyword)], keywords)
            else:
                self.expect("[")
                key = self.expressions() if self.next.text != "]" else ast.Tuple([], ast.Load())
                node = ast.Subscript(node, ast.Slice(key, self.expression()) if self.accept(":") else key, ast.Load())
                self.expect("]")
            self.at(first, node)
        self.depth = depth
        return node

    def argument(self) -> ast.expr | ast.keyword:
        if self.tokens[self.index + 1].text != "=":
            return self.expression()
        name = self.word()
        self.expect("=")
        return ast.keyword(name, self.expression())

    def pair(self) -> tuple[ast.expr, ast.expr]:
        key = self.expression()
        self.expect(":")
        return key, self.expression()

    def atom(self) -> ast.expr:
        token = self.next
        if token.kind == "number" or token.text == "-" or token.text in _WORDS:
            return ast.Constant(self.number())
        if token.kind == "string":
            return ast.Constant(self.string())
        if self.accept("["):
            return ast.List(self.until("]", self.expression), ast.Load())
        if self.accept("{"):
            pairs = self.until("}", self.pair)
            return ast.Dict([key for key, _ in pairs], [value for _, value in pairs])
        if not self.accept("("):
            return ast.Name(self.word(), ast.Load())
        inner = self.expressions() if self.next.text != ")" else ast.Tuple([], ast.Load())
        self.expect(")")
        return inner

    def number(self) -> Any:
        real = self.signed()
        if type(real) is float and self.next.text in ("+", "-"):
            self.accept("+")
            if type(imaginary := self.signed()) is not complex:
                self.fail()
            return complex(real, imaginary.imag)
        return real

    def signed(self) -> Any:
        is_negative, token = self.accept("-"), self.next
        value: Any
        if token.text in _WORDS and not (is_negative and token.text[0].isupper()):
            value = _WORDS[token.text]
        elif token.kind != "number" or len(token.text) > 40:
            self.fail()
        else:
            value = (int if token.text.isdigit() else complex if token.text.endswith("j") else float)(token.text)
            if type(value) is int and value - is_negative >= 1 << 63:
                self.fail("this int has more than 64 bits")
        self.index += 1
        return -value if is_negative else value

    def string(self) -> str:
        try:
            text = _ESCAPE.sub(lambda match: codecs.escape_decode(match[0])[0], self.next.text[1:-1].encode()).decode()
        except UnicodeDecodeError:
            self.fail("this string is not UTF-8")
        self.index += 1
        return text


def dotted_name(node: ast.AST) -> str:
    """ "a.b.c" for that expression, and "" for any other kind."""
    if isinstance(node, ast.Attribute):
        return (owner := dotted_name(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""
