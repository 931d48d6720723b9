"""A model formula as a response and a list of terms, in the order in which they were written."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NoReturn

from steadfit.design.expressions import Expression, parse_expression
from steadfit.design.tokens import (
    get_depth_change,
    split_top_level,
    tokenize,
    validate_formula_text,
)
from steadfit.errors import SteadfitError

MAX_TERM_COUNT = 2_000
MAX_FACTOR_COUNT = 20


@dataclass(frozen=True, eq=False)
class Term:
    """A product of factors. The intercept has none."""

    factors: tuple[Expression, ...]

    @cached_property
    def key(self) -> tuple[str, ...]:
        return tuple(sorted(factor.key for factor in self.factors))

    @property
    def name(self) -> str:
        return ":".join(factor.text for factor in self.factors) or "Intercept"


@dataclass(frozen=True, eq=False)
class Formula:
    text: str
    response: Expression
    terms: tuple[Term, ...]  # without the intercept
    intercept: bool

    @cached_property
    def factors(self) -> list[Expression]:
        """Each distinct factor of the terms. Callers must not modify the list."""
        return list({factor.key: factor for term in self.terms for factor in term.factors}.values())

    def drop_term(self, term: Term) -> "Formula":
        return replace(self, terms=tuple(other for other in self.terms if other is not term))


def split_formula(text: str) -> tuple[Expression, str]:
    """Return the response, and the text after the tilde."""
    sides = split_top_level(text, "~")
    if len(sides) != 2 or not all(sides):
        raise SteadfitError(
            f'A formula is a response, one ~ and the model, as in "y ~ x"; {text!r} is not.'
        )
    return parse_expression(sides[0]), sides[1]


def parse_formula(text: str) -> Formula:
    """Parse `response ~ terms`, with the operators `+ - : * / ^` and `%in%`."""
    return _parse_validated_formula(validate_formula_text(text))


@lru_cache(maxsize=256)
def _parse_validated_formula(text: str) -> Formula:
    response, right = split_formula(text)
    terms, intercept = parse_terms(right)
    if any(term.key == (response.key,) for term in terms):
        raise SteadfitError(f"{response.text} appears on both sides of {text!r}.")
    return Formula(text, response, terms, intercept)


@lru_cache(maxsize=256)
def parse_terms(text: str) -> tuple[tuple[Term, ...], bool]:
    """Return the terms of a formula's right side, and whether it has an intercept."""
    parser = _Parser(text)
    terms = parser.parse_sum()
    if parser.peek_token():
        parser.raise_syntax_error()
    return tuple(terms), parser.intercept


def _deduplicate_terms(terms: Iterable[Term]) -> list[Term]:
    terms_by_key: dict[tuple[str, ...], Term] = {}
    for term in terms:
        terms_by_key.setdefault(term.key, term)
        if len(terms_by_key) > MAX_TERM_COUNT:
            raise SteadfitError(f"The formula expands to more than {MAX_TERM_COUNT:,} terms.")
        if len(term.factors) > MAX_FACTOR_COUNT:
            raise SteadfitError(f"A term may have at most {MAX_FACTOR_COUNT} factors.")
    return list(terms_by_key.values())


def _cross_terms(left: list[Term], right: list[Term]) -> list[Term]:
    return _deduplicate_terms(
        Term(first.factors + second.factors) for first in left for second in right
    )


def _merge_terms(terms: Iterable[Term]) -> Term:
    """Return the product of the factors, each at its highest multiplicity in `terms`."""
    factors: dict[tuple[str, int], Expression] = {}
    for term in terms:
        keys = [factor.key for factor in term.factors]
        for k, factor in enumerate(term.factors):
            factors.setdefault((factor.key, keys[:k].count(factor.key)), factor)
    return Term(tuple(factors.values()))


class _Parser:
    """A recursive descent parser, with methods in order of increasing operator precedence."""

    def __init__(self, text: str) -> None:
        self.text, self.tokens, self.position, self.intercept = text, tokenize(text), 0, True
        self.is_negated = False  # Inside `- (...)`, where a 1 removes the intercept.

    def peek_token(self, offset: int = 0) -> str:
        index = self.position + offset
        return self.tokens[index].text if index < len(self.tokens) else ""

    def accept_token(self, *operators: str) -> str:
        operator = self.peek_token() if self.peek_token() in operators else ""
        self.position += bool(operator)
        return operator

    def raise_syntax_error(self) -> NoReturn:
        if not self.peek_token():
            raise SteadfitError(f"A term is missing at the end of {self.text!r}.")
        context_tokens = self.tokens[max(self.position - 1, 0) : self.position + 1]
        hint = "Join terms with + : or *, put arithmetic in I(), and names with spaces in backticks"
        if "|" in (self.peek_token(), self.peek_token(1)):
            hint = 'Random effects go in the option of lme, as in random="1 | group"'
        fragment = self.text[context_tokens[0].start : context_tokens[-1].end]
        raise SteadfitError(f"Cannot read {fragment!r} in {self.text!r}. {hint}.")

    def parse_sum(self) -> list[Term]:
        terms: list[Term] = []
        operator = self.accept_token("+", "-") or "+"
        while operator:
            if self.peek_token() in ("0", "1") and self.peek_token(1) in ("", "+", "-", ")"):
                is_added = (operator == "+") != self.is_negated
                self.intercept = (self.accept_token("0", "1") == "1") == is_added
            elif operator == "+":
                terms = _deduplicate_terms([*terms, *self.parse_product()])
            else:
                self.is_negated = not self.is_negated
                terms = self.remove_terms(terms, self.parse_product())
                self.is_negated = not self.is_negated
            operator = self.accept_token("+", "-")
            if operator == "+":
                operator = self.accept_token("-") or operator
        return terms

    def remove_terms(self, terms: list[Term], removed: list[Term]) -> list[Term]:
        keys = {term.key for term in removed}
        if removed and not any(term.key in keys for term in terms):
            raise SteadfitError(
                f"{self.text!r} removes {removed[0].name}, which is not among the terms before "
                "it. For a difference of columns, write I(a - b)."
            )
        return [term for term in terms if term.key not in keys]

    def parse_product(self) -> list[Term]:
        terms = self.parse_interaction()
        while operator := self.accept_token("*", "/"):
            right = self.parse_interaction()
            added = (
                right + _cross_terms(terms, right)
                if operator == "*"
                else _cross_terms([_merge_terms(terms)], right)
            )
            terms = _deduplicate_terms([*terms, *added])
        return terms

    def parse_interaction(self) -> list[Term]:
        terms = self.parse_power()
        while operator := self.accept_token(":", "%in%"):
            right = self.parse_power()
            terms = (
                _cross_terms(terms, right)
                if operator == ":"
                else _cross_terms([_merge_terms(right)], terms)
            )
        return terms

    def parse_power(self) -> list[Term]:
        terms = base = self.parse_atom()
        if not self.accept_token("^", "**"):
            return terms
        order = self.peek_token()
        if len(base) == 1:
            raise SteadfitError(f"For a power of {base[0].name}, write I({base[0].name}^{order}).")
        if not order.isdecimal() or not 0 < float(order) <= MAX_FACTOR_COUNT:
            self.raise_syntax_error()
        self.position += 1
        for _ in range(int(order) - 1):
            terms = _deduplicate_terms(
                [*terms, *(_merge_terms((one, other)) for one in terms for other in base)]
            )
        return terms

    def parse_atom(self) -> list[Term]:
        if self.accept_token("("):
            terms = self.parse_sum()
            if not self.accept_token(")") or not terms:
                self.raise_syntax_error()
            return terms
        if not self.peek_token() or self.tokens[self.position].kind not in ("name", "quoted"):
            self.raise_syntax_error()
        start, depth = self.tokens[self.position].start, 0
        self.position += 1
        is_call = self.peek_token() == "("
        while is_call:
            depth += get_depth_change(self.tokens[self.position])
            self.position += 1
            is_call = depth > 0
        return [Term((parse_expression(self.text[start : self.tokens[self.position - 1].end]),))]
