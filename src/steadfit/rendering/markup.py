"""Rendering of blocks as HTML. All text passes through `escape_html`."""

import html
from collections.abc import Iterable

from steadfit.rendering.document import Block, Code, Heading, KeyValueTable, Paragraph, Table
from steadfit.rendering.formatting import (
    MAX_ROW_COUNT,
    escape_control_characters,
    format_cell,
    format_table,
)

_NOTEBOOK_STYLE = (
    "<style>.steadfit th,.steadfit td{text-align:left}.steadfit .number{text-align:right}"
    ".steadfit caption{text-align:left;font-weight:bold;caption-side:top}"
    ".steadfit .warning{border-left:3px solid #d55e00;padding-left:.6em}</style>"
)
# HTML tables expand abbreviated column names, because report readers may not know them.
_COLUMN_DISPLAY_NAMES = {
    "se": "standard error",
    "sd": "SD",
    "sum_sq": "sum of squares",
    "mean_sq": "mean square",
    "den_df": "denominator df",
    "chisq": "chi-square",
    "ref": "reference",
    "x_min": "lowest x",
    "x_max": "highest x",
    "hazard_ratio": "hazard ratio",
    "odds_ratio": "odds ratio",
    "rate_ratio": "rate ratio",
    "clean_estimate": "clean estimate",
    "clean_p": "clean p",
    "sign_changes": "sign changes",
    "significance_changes": "significance changes",
}


def escape_html(text: object) -> str:
    """Escape HTML markup and control characters in `text`.

    >>> escape_html("<b>")
    '&lt;b&gt;'
    """
    return html.escape(escape_control_characters(text))


def render_notebook_html(blocks: Iterable[Block]) -> str:
    """Render `blocks` for a notebook, with MathJax processing disabled.

    >>> "<h3>Fit</h3>" in render_notebook_html([Heading("Fit")])
    True
    """
    body = "".join(map(render_block_html, blocks))
    return f'{_NOTEBOOK_STYLE}<div class="steadfit tex2jax_ignore mathjax_ignore">{body}</div>'


def render_block_html(block: Block, max_rows: int = MAX_ROW_COUNT) -> str:
    """Render one block, with at most `max_rows` rows of a table.

    >>> render_block_html(Paragraph("a < b"))
    '<p>a &lt; b</p>'
    """
    match block:
        case Heading():
            return f"<h3>{escape_html(block.text)}</h3>"
        case Paragraph(is_warning=True):
            return f'<p class="warning"><strong>Warning:</strong> {escape_html(block.text)}</p>'
        case Paragraph():
            return f"<p>{escape_html(block.text)}</p>"
        case Code():
            return "<pre>" + "\n".join(map(escape_html, block.lines)) + "</pre>"
        case KeyValueTable():
            rows = "".join(
                f"<tr><th>{escape_html(name)}</th>"
                f"<td>{escape_html(format_cell(value, name))}</td></tr>"
                for name, value in block.values.items()
            )
            return f'<table class="facts">{rows}</table>'
        case Table():
            return _render_table(block, max_rows)


def _render_table(block: Table, max_rows: int) -> str:
    table = format_table(block.frame, max_rows, is_data=block.is_data)
    header = (
        table.header
        if block.is_data
        else [_COLUMN_DISPLAY_NAMES.get(name, name) for name in table.header]
    )
    styles = [
        ' class="number"' if is_right_aligned else "" for is_right_aligned in table.is_right_aligned
    ]

    def render_row(texts: list[str], header_count: int) -> str:
        tags = ["th"] * header_count + ["td"] * (len(texts) - header_count)
        parts = zip(tags, styles, map(escape_html, texts), strict=True)
        return f"<tr>{''.join(f'<{tag}{style}>{text}</{tag}>' for tag, style, text in parts)}</tr>"

    caption = f"<caption>{escape_html(block.title)}</caption>" if block.title else ""
    body = "".join(render_row(texts, table.index_column_count) for texts in table.rows)
    note = f"{table.truncation_note} {block.note}".strip()
    return (
        f'<div class="table"><table>{caption}<thead>{render_row(header, len(styles))}</thead>'
        f"<tbody>{body}</tbody></table></div>"
    ) + (f'<p class="note">{escape_html(note)}</p>' if note else "")
