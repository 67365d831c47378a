"""Regular expressions and `unicodedata` on run-time text, against Python's own."""

import random
import re
import sys
import unicodedata

import pytest
import regex

import torchscribe as ts

PIECES = [*"aabbcAB1 \n.'_", "é", "ß", "٣", "漢", "  ", "ab", "'s"]
PATTERNS = [
    *(r"\w+|[^\w\s]+", r"a*", r"(a|ab)(c|bcd)?(b*)", r"(?P<x>a+?)(b{1,2})|\d", r"^\s*|\s*$", r"(?m)^.|.$", r"\bab?\b"),
    *(r"(?i)ab|(?-i:c)É", r"(?<=a)b|(?<!.\s)c(?=.)", r"(?:(a)|(b))+", r"(?=(a+))a|(?!(b))\W", r"(?s)\Aa.*?b|[]\\-]\Z"),
    *(r"(?a)\w{2,}|\x20{}", r"|a", *((r"(?>a|ab)c|b++b?",) if sys.version_info >= (3, 11) else ())),
]


def texts(pieces, count=300):
    chance = random.Random(0)
    return ["".join(chance.choices(pieces, k=chance.randrange(9))) for _ in range(count)]


@pytest.mark.parametrize("pattern", map(re.compile, PATTERNS), ids=PATTERNS)
def test_each_method(pattern):
    def describe(found):
        return found and (found.span(), found.groups(), found.groupdict(), found[0])

    def use(text: str):
        return (
            [describe(one) for one in (pattern.match(text, 1), pattern.fullmatch(text), pattern.search(text, 1, 5))],
            (pattern.findall(text), pattern.split(text, 3), pattern.subn(r"<\g<0>\n", text)),
        )

    program = ts.script(use)
    for text in texts(PIECES):
        assert program(text) == use(text), text


def test_functions_of_re_and_of_regex():
    def use(text: str):
        return (
            re.sub(r"(?P<first>\w)(\d)?", r"\2-\g<first>", text, count=2),
            re.sub("[ab]", lambda found: found.group().upper(), text, flags=re.IGNORECASE),
            regex.findall(r"'s| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+", text),
            regex.split(r"\p{Han}", text),
            regex.findall(r"\w", text, pos=-3),
        )

    program = ts.script(use)
    for text in texts(PIECES):
        assert program(text) == use(text), text


@pytest.mark.parametrize("pattern", [r"(a)\1", r"(a*)*", r"(?x) a", r"a\B", r"(a)?(?(1)b)"])
def test_what_cannot_be_matched_is_refused(pattern):
    def use(text: str):
        return bool(re.compile(pattern).search(text))

    with pytest.raises(ts.CompileError, match="cannot be matched against run-time text"):
        ts.script(use)


def test_unicodedata():
    def use(text: str):
        forms = [unicodedata.normalize(form, text) for form in ("NFC", "NFD", "NFKC", "NFKD")]
        return forms, [(unicodedata.category(one), unicodedata.combining(one)) for one in text]

    program = ts.script(use)
    pieces = "aeo\u0301\u0323\u0302\u0338\u0344é\u1ec7\u212b\ufb01\u1100\u1161\u11a8가각\u0958\u0b47\u0b3e=\U0010ffff"
    for text in texts(pieces, 2000):
        assert program(text) == use(text), ascii(text)


def test_a_tokenizer_of_transformers(tmp_path):
    legacy = pytest.importorskip("transformers.models.bert.tokenization_bert_legacy")
    (tmp_path / "vocab.txt").write_text(
        "\n".join("[PAD] [UNK] [CLS] [SEP] [MASK] a b ab ##a ##b ##c e s ' . 漢".split())
    )
    tokenizer = legacy.BertTokenizerLegacy(tmp_path / "vocab.txt")

    def there_and_back(text: str):
        return (ids := tokenizer.encode(text)), tokenizer.decode(ids)

    program = ts.script(there_and_back)
    for text in texts([*PIECES, "[SEP]", "[MASK", "]"]):
        assert program(text) == there_and_back(text), text


def test_only_a_loop_that_ends_the_same_in_any_order_may_go_through_a_set():
    def from_a_dict(numbers: list[int]):
        table = dict.fromkeys(range(9), 0)
        for number in set(numbers):
            del table[number]
        return list(table)

    def from_a_list(numbers: list[int]):
        table = list(range(9))
        for number in set(numbers):
            del table[number]
        return table

    def with_the_last(numbers: list[int]):
        table, number = dict.fromkeys(range(9), 0), 0
        for number in set(numbers):
            del table[number]
        return number

    assert ts.script(from_a_dict)([8, 1, 8, 0]) == from_a_dict([8, 1, 8, 0])
    for function in (from_a_list, with_the_last):
        with pytest.raises(ts.CompileError, match="the order of a set"):
            ts.script(function)


def test_a_vocabulary_is_saved_once():
    numbers = {f"word{number}": number for number in range(500)}

    def look_up(first: str, second: str):
        return numbers[first] if first in numbers else numbers.get(second, -1)

    program = ts.script(look_up)
    assert program.graph.count('"word499"') == 1
    assert [program("word7", ""), program("", "word8"), program("", "")] == [7, 8, -1]
