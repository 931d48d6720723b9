"""The notes, errors and formula text that a blind review may show."""

from collections.abc import Iterable

from steadfit.design.tokens import Token, get_depth_change, tokenize
from steadfit.errors import SteadfitError
from steadfit.notes import Note

WITHHELD_CAUSE = (
    "The cause is withheld from a blind review, because it may quote the data. Someone who is "
    "unblinded can repeat the run without blinding to read it."
)


def select_safe_notes(notes: Iterable[str]) -> tuple[Note, ...]:
    """Keep the notes that declare `is_blind_safe`. A plain `str` declares nothing."""
    return tuple(note for note in notes if isinstance(note, Note) and note.is_blind_safe)


def redact_error(error: Exception, context: str = "It failed.") -> SteadfitError:
    """Return a new error with the `blind_message` of `error`, or else with `context` alone.

    >>> print(redact_error(SteadfitError("x is 'high' in row 7.", blind_message="x holds text.")))
    x holds text.
    """
    message = error.blind_message if isinstance(error, SteadfitError) else None
    return SteadfitError.create_blind_safe(message or f"{context} {WITHHELD_CAUSE}")


def mask_formula(formula: str, column: str) -> str:
    """Remove the literals that may name an arm: all strings, and numbers bracketed with `column`.

    >>> mask_formula('y ~ C(dose, ref=37) + I(copy == "placebo") + I(x^2)', "dose")
    'y ~ C(dose, …) + I(copy == …) + I(x^2)'
    """
    try:
        tokens = tokenize(formula)
    except SteadfitError:
        return "(invalid formula)"
    pieces, copied_until, depth, opening_index = [], 0, 0, 0
    for index, token in enumerate(tokens):
        opening_index = opening_index if depth else index
        depth += get_depth_change(token)
        if depth:
            continue
        span = tokens[opening_index : index + 1]
        names = [item.text for item in span if is_column_token(item, column)]
        if names and any(item.kind in ("string", "number") for item in span):
            replacements = [(span[0].end, token.start, f"{names[0]}, …")]
        else:
            replacements = [(item.start, item.end, "…") for item in span if item.kind == "string"]
        for start, end, text in replacements:
            pieces.append(formula[copied_until:start] + text)
            copied_until = end
    return "".join(pieces) + formula[copied_until:]


def is_column_token(token: Token, column: object) -> bool:
    """Whether `token` names `column`, in any letter case and with or without backticks."""
    return token.text.strip("`").casefold() == str(column).casefold()
