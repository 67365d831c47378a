"""Reads the templates that programs are made of, from the text files beside this one.

`[Kind]` begins the templates of a kind, and `[Kind topic]` those that only programs on that topic use. The topic `leaf`
ends the nesting of expressions. A template is one statement or expression; `3* ` before it is its weight. A line that
begins with `; ` continues the template above, as indented lines and clauses such as `else:` do.

    $Mat      a new expansion of a kind; alone on a line, of a kind of statement
    $&Mat     a variable in scope          $=Mat    one that this function may assign
    $+Mat     a new variable               ${a|b}   one of these
    $?loop    requires a flag              $!loop   sets it for the suite below, and $~loop clears it

A digit after a hole makes it the same text each time in one template. A template whose variables or flags are not
there is never picked.
"""

from __future__ import annotations

import collections
import re
from pathlib import Path
from typing import NamedTuple

HOLE = re.compile(r"\$([&=+?!~]?)([A-Za-z]+)(\d?)")
ALTERNATIVES = re.compile(r"\$\{([^{}]*)\}(\d?)")
_CONTINUATIONS = (" ", "; ", "else:", "elif ", "except ", "finally:")


class Template(NamedTuple):
    text: str
    weight: int
    topic: str


def _read() -> dict[str, list[Template]]:
    kinds: dict[str, list[Template]] = collections.defaultdict(list)
    for file in sorted(Path(__file__).parent.glob("*.txt")):
        for line in file.read_text().splitlines():
            if not line or line.startswith("#"):
                continue
            if heading := re.fullmatch(r"\[([A-Z]\w+) ?(\w*)\]", line):
                templates, topic = kinds[heading[1]], heading[2]
            elif line.startswith(_CONTINUATIONS):
                templates[-1] = templates[-1]._replace(text=f"{templates[-1].text}\n{line.removeprefix('; ')}")
            else:
                weight, text = re.findall(r"(?:(\d+)\* )?(.+)", line)[0]
                templates.append(Template(text, int(weight or 1), topic))
    return dict(kinds)


KINDS = _read()
TOPICS = sorted({template.topic for templates in KINDS.values() for template in templates} - {"", "leaf"})
