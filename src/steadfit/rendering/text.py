"""Rendering of blocks as aligned plain text."""

import textwrap
import unicodedata
from collections.abc import Iterable
from typing import Self

from steadfit.rendering.document import Block, Code, Heading, KeyValueTable, Paragraph, Table
from steadfit.rendering.formatting import escape_control_characters, format_cell, format_table
from steadfit.rendering.markup import render_notebook_html

MAX_LINE_WIDTH = 88


class Summary(str):
    """A string whose repr has no quotes, and which renders as HTML tables in a notebook.

    >>> Summary([Heading("Linear model"), KeyValueTable({"Rows": 75, "R-squared": 0.6018})])
    Linear model
    ============
    Rows       75
    R-squared  0.6018
    """

    blocks: tuple[Block, ...]

    def __new__(cls, blocks: Iterable[Block]) -> Self:
        blocks = tuple(blocks)
        parts = [
            _render_block(block) + ("\n" if isinstance(block, Heading) else "\n\n")
            for block in blocks
        ]
        summary = super().__new__(cls, "".join(parts).rstrip())
        summary.blocks = blocks
        return summary

    def __reduce__(self) -> tuple[type[Self], tuple[tuple[Block, ...]]]:
        return type(self), (self.blocks,)

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return render_notebook_html(self.blocks)


def _render_block(block: Block) -> str:
    match block:
        case Heading():
            text = escape_control_characters(block.text)
            return f"{text}\n{'=' * min(_compute_display_width(text), MAX_LINE_WIDTH)}"
        case Paragraph():
            return _wrap_text(f"Warning: {block.text}" if block.is_warning else block.text)
        case Code():
            return "\n".join(map(escape_control_characters, block.lines))
        case KeyValueTable():
            rows = [
                [escape_control_characters(name), format_cell(value, name)]
                for name, value in block.values.items()
            ]
            return _align_columns(rows, [False, False])
        case Table():
            table = format_table(block.frame, is_data=block.is_data)
            body = (
                _align_columns([table.header, *table.rows], table.is_right_aligned)
                if table.rows
                else "(none)"
            )
            parts = [
                escape_control_characters(block.title),
                body,
                table.truncation_note,
                _wrap_text(block.note),
            ]
            return "\n".join(filter(None, parts))


def _wrap_text(text: str) -> str:
    return textwrap.fill(
        escape_control_characters(text),
        MAX_LINE_WIDTH,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _align_columns(rows: list[list[str]], is_right_aligned: list[bool]) -> str:
    widths = [max(map(_compute_display_width, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(_pad_text, row, widths, is_right_aligned)).rstrip() for row in rows]
    return "\n".join(lines)


def _pad_text(text: str, width: int, is_right_aligned: bool) -> str:
    padding = " " * (width - _compute_display_width(text))
    return padding + text if is_right_aligned else text + padding


def _compute_display_width(text: str) -> int:
    """Count terminal columns: two per wide East Asian character, none per combining mark."""
    if text.isascii():
        return len(text)
    visible = (character for character in text if not unicodedata.combining(character))
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in visible)
