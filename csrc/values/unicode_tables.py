"""Writes the character tables that unicode.cpp includes: `python unicode_tables.py OUTPUT`.

They are read off the building Python's own `str` methods, so compiled code agrees with that Python.
"""

import sys
import unicodedata
from collections.abc import Iterator
from pathlib import Path

LONGEST_CASE_MAPPING = 3


def is_case_ignorable(char: str) -> bool:
    """`str` has no such test, but the rule for a final sigma looks past these characters."""
    sigma, final_sigma = "\u03a3", "\u03c2"
    return f"a{char}{sigma}".lower().endswith(final_sigma) and not f"{char}{sigma}".lower().endswith(final_sigma)


def properties(char: str) -> list[str]:
    tests = {
        "kAlpha": char.isalpha(),
        "kDecimal": char.isdecimal(),
        "kDigit": char.isdigit(),
        "kNumeric": char.isnumeric(),
        "kSpace": char.isspace(),
        "kLower": char.islower(),
        "kUpper": char.isupper(),
        "kTitle": char.istitle() and not char.isupper(),
        "kPrintable": char.isprintable(),
        "kCaseIgnorable": is_case_ignorable(char),
        "kNameStart": char.isidentifier(),
        "kNamePart": f"a{char}".isidentifier(),
    }
    return [name for name, holds in tests.items() if holds]


def is_assigned(char: str) -> bool:
    return unicodedata.category(char) not in ("Cn", "Co", "Cs")


def property_runs() -> Iterator[str]:
    previous = None
    for code in range(sys.maxunicode + 1):
        current = properties(chr(code)) if is_assigned(chr(code)) else []
        if current != previous:
            yield f"{{{code}, {' | '.join(current) or 0}}},"
        previous = current


def case_mappings() -> Iterator[str]:
    for char in filter(is_assigned, map(chr, range(sys.maxunicode + 1))):
        cases = [char.lower(), char.upper(), char.title(), char.casefold()]
        if any(case != char for case in cases):
            padded = (case.ljust(LONGEST_CASE_MAPPING, "\0") for case in cases)
            rows = ", ".join("{" + ", ".join(str(ord(part)) for part in case) + "}" for case in padded)
            yield f"{{{ord(char)}, {{{rows}}}}},"


def main(output: Path) -> None:
    lines = ["constexpr PropertyRun kPropertyRuns[] = {", *property_runs(), "};"]
    lines += ["constexpr CaseMapping kCaseMappings[] = {", *case_mappings(), "};"]
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
