"""Typed diagnostic messages that fits and searches attach to their results."""

from typing import Any, Self


class Note(str):
    """A sentence for the reader, with a `code` by which programs identify it.

    A blind review shows a note only if `is_blind_safe`, which asserts that its text does not
    depend on the treatment effect or the allocation.

    >>> note = Note("exact_fit", "The fit is exact.")
    >>> note.code, note.is_blind_safe, note == "The fit is exact."
    ('exact_fit', False, True)
    """

    code: str
    is_blind_safe: bool

    def __new__(cls, code: str, text: str, is_blind_safe: bool = False) -> Self:
        note = super().__new__(cls, text)
        note.code, note.is_blind_safe = code, is_blind_safe
        return note

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.code, self.text, self.is_blind_safe

    @property
    def text(self) -> str:
        return str(self)
