"""The tokenizer of the formula language."""

import re
from dataclasses import dataclass

from steadfit.errors import SteadfitError

MAX_FORMULA_LENGTH = 100_000
MAX_NESTING_DEPTH = 50

_TOKEN_PATTERN = re.compile(
    r"""\s*(?:
        (?P<quoted>`[^`]+`)
      | (?P<string>"[^"]*"|'[^']*')
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<name>[^\W\d][\w.]*)
      | (?P<operator>%in%|\*\*|%%|[<>=!]=|[-+*/^%:~|&!<>=(),\[\]])
    )""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Token:
    kind: str
    text: str
    start: int
    end: int


def validate_formula_text(text: object) -> str:
    if not isinstance(text, str):
        raise SteadfitError(f'formula must be a string like "y ~ x", not {type(text).__name__}.')
    if len(text) > MAX_FORMULA_LENGTH:
        raise SteadfitError(f"The formula is longer than {MAX_FORMULA_LENGTH:,} characters.")
    return text


def tokenize(text: str) -> list[Token]:
    """Split `text` into tokens, and check that its brackets are balanced."""
    validate_formula_text(text)
    tokens, position, depth, end = [], 0, 0, len(text.rstrip())
    while position < end:
        match = _TOKEN_PATTERN.match(text, position)
        if match is None or match.lastgroup is None:
            raise SteadfitError(
                f"Cannot read {text[position:].strip()[:20]!r} in {text!r}. Name each column, "
                "in backticks if it contains spaces or operators: `body mass`.",
                blind_message="The formula has a stray character or an unclosed quotation mark.",
            )
        kind, position = match.lastgroup, match.end()
        tokens.append(Token(kind, match[kind], match.start(kind), position))
        depth += get_depth_change(tokens[-1])
        if depth > MAX_NESTING_DEPTH:
            raise SteadfitError(f"The formula nests more than {MAX_NESTING_DEPTH} brackets.")
        if depth < 0:
            break
    if depth:
        raise SteadfitError(
            f"The brackets in {text!r} do not match.",
            blind_message="The brackets in the formula do not match.",
        )
    return tokens


def get_depth_change(token: Token) -> int:
    return (token.text in ("(", "[")) - (token.text in (")", "]"))


def split_top_level(text: str, separator: str) -> list[str]:
    """Split `text` at each `separator` outside brackets, quotes and backticks."""
    parts, start, depth = [], 0, 0
    for token in tokenize(text):
        depth += get_depth_change(token)
        if token.text == separator and not depth:
            parts.append(text[start : token.start].strip())
            start = token.end
    return [*parts, text[start:].strip()]
