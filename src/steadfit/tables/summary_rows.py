"""Detection of totals, subtotals and other summary rows, which are not observations."""

import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.tables.columns import ColumnConverter, match_regex
from steadfit.tables.delimited import NUMBER_LIKE
from steadfit.tables.read_options import create_error, format_option

_AGGREGATE = r"((grand|sub|overall|gesamt)[- ]?)?(totals?|sum|mean|average|avg|overall|result"
_AGGREGATE += "|summe|gesamt|ergebnis|mittelwert|totale|totaal)"
# The other labels of Excel's Subtotal command. Without a group's name they are ordinary words.
_GROUP_STATISTIC_LABEL = r"^(.+) (Count|Max|Min|Product|StdDevp?|Varp?)$"
_AGGREGATE_LABEL = rf"(?i)^\s*((?P<prefix>.+) )??{_AGGREGATE}( (?P<suffix>.+?))?:?\s*$"
# These are also ordinary codes (N for no, SD for stable disease), so one alone is no evidence.
_STATISTIC_LABEL = (
    r"(?i)^\s*(n|count|s\.?[de]\.?m?|st(an)?d(ard)?\.? ?(dev(iation)?|err(or)?)?\.?|var(iance)?"
    r"|stdevp?|median|min(imum)?|max(imum)?|range|%?cv ?%?|q[13]|iqr):?\s*$"
)
_MAX_FOOTER_ROW_COUNT = 3
# A subtotal or a mean may be rounded to three significant digits.
_SUBTOTAL_TOLERANCE = 5e-3
_TOTAL_TOLERANCE = 1e-6


def find_summary_rows(converter: ColumnConverter, line_numbers: IntArray) -> BoolArray:
    """Return the mask of the rows to drop. Raise if there are any and `totals` is None."""
    is_summary, evidence = np.zeros(len(line_numbers), bool), ""
    for name, column in converter.columns.items():
        # A column with no letter after E in its data buffers is numeric, and has no labels.
        buffers = (np.frombuffer(chunk.buffers()[2] or b"", np.uint8) for chunk in column.chunks)
        has_letters = any((c | 0x20).max() > ord("e") for c in buffers if c.max(initial=0) > 64)
        if has_letters and (mask := _find_labelled_rows(column, converter)).any():
            row, is_summary = int(mask.argmax()), is_summary | mask
            evidence = f"line {line_numbers[row]} has {column[row].as_py()!r} in {name!r}"
    if not evidence and _ends_with_sums(converter):
        evidence, is_summary[-1] = f"line {line_numbers[-1]} is the sum of the others", True
    if evidence and converter.options.totals is None:
        remedy = f"Use {format_option('totals', 'drop')} or {format_option('totals', 'keep')}."
        raise create_error("The table seems to have summary rows", remedy, evidence)
    return is_summary


def _find_labelled_rows(column: pa.ChunkedArray, converter: ColumnConverter) -> BoolArray:
    values, counts = pc.value_counts(column).flatten()
    labels = values.filter(match_regex(values, _AGGREGATE_LABEL)).to_pylist()
    statistics = values.filter(match_regex(values, _STATISTIC_LABEL)).to_pylist()
    suffixed = values.filter(match_regex(values, _GROUP_STATISTIC_LABEL)).to_pylist()
    if not labels and len(statistics) < 2 and len(suffixed) < 2:
        return np.zeros(len(column), bool)
    cells, singletons = column.to_pandas(), values.filter(pc.equal(counts, 1)).to_pylist()
    groups = {None, *pc.utf8_trim_whitespace(values).to_pylist()}
    # "Total", or "A Total" beside "A", is a summary if it occurs once. Any other label may be a
    # level (a total hip replacement), so it counts only if its rows aggregate those above them.
    matches = filter(None, map(re.compile(_AGGREGATE_LABEL).match, set(labels) & set(singletons)))
    certain = [match.string for match in matches if set(match.groupdict().values()) <= groups]
    certain += filter(re.compile("(?i)(sub|grand)[- ]?total").search, labels)
    if len(suffixed) > 1 and {label.rpartition(" ")[0] for label in suffixed} <= {"Grand", *groups}:
        certain += set(suffixed) & set(singletons)
    is_summary, is_statistic = np.array(cells.isin(certain)), np.array(cells.isin(statistics))
    is_candidate = np.array(cells.isin(labels)) & ~is_summary
    if is_candidate.any() and _are_subtotals(is_candidate, is_summary | is_statistic, converter):
        is_summary |= is_candidate
    if is_statistic[-2:].all() and cells[-2:].isin(singletons).all():
        is_summary[-1] |= len(singletons) < len(cells) or bool(NUMBER_LIKE.match(str(cells[0])))
    # Extend each summary over the adjacent statistics, unless their labels also occur elsewhere.
    run_ids = np.cumsum(~(is_summary | is_statistic))
    is_adjacent = is_statistic & np.isin(run_ids, run_ids[is_summary])
    is_summary |= is_adjacent & ~np.array(cells.isin(cells[is_statistic & ~is_adjacent]))
    footer = cells[np.flatnonzero(is_summary)[-1] + 1 :] if is_summary.any() else cells[:0]
    labels = footer[footer.isin(singletons)].tolist()
    if converter.options.totals and labels and len(footer) <= _MAX_FOOTER_ROW_COUNT:
        raise create_error("A label follows a summary row", "List it in skip.", repr(labels[0]))
    return is_summary


def _iterate_numeric_columns(converter: ColumnConverter, row: int) -> Iterator[FloatArray]:
    for name, column in converter.columns.items():
        if NUMBER_LIKE.fullmatch((column[row].as_py() or "").strip()):
            with suppress(ValueError, TypeError):
                yield np.asarray(converter.convert_column(name), float)


def _are_subtotals(
    is_candidate: BoolArray, is_excluded: BoolArray, converter: ColumnConverter
) -> bool:
    """Whether, in some column, every candidate is the sum or the mean of the preceding group."""
    rows, group_ids = np.flatnonzero(is_candidate), np.cumsum(is_candidate)
    for values in _iterate_numeric_columns(converter, int(rows[0])):
        is_data = ~(is_candidate | is_excluded | np.isnan(values))
        sizes, sums = (np.bincount(group_ids, np.where(is_data, v, 0))[:-1] for v in (1, values))
        # A column that is constant within groups, such as a subject's ID, equals its own mean.
        varies = np.any((values[rows] != values[rows - 1]) & (sizes > 1))
        for expected in (sums, sums / np.maximum(sizes, 1)) if varies else ():
            if np.allclose(values[rows][sizes > 0], expected[sizes > 0], _SUBTOTAL_TOLERANCE, 0):
                return True
    return False


@np.errstate(all="ignore")
def _ends_with_sums(converter: ColumnConverter) -> bool:
    last_row = [(column[-1].as_py() or "").strip() for column in converter.columns.values()]
    number_count = sum(bool(NUMBER_LIKE.fullmatch(cell)) for cell in last_row)
    # In one column of small counts, a last value equal to the sum is often a coincidence.
    required_count = max(2, number_count - 1) if all(last_row) else max(1, number_count / 2)
    sum_count = 0
    for index, values in enumerate(_iterate_numeric_columns(converter, -1), 1):
        is_sum = abs(np.nansum(values[:-1]) / values[-1] - 1) <= _TOTAL_TOLERANCE
        sum_count += bool(is_sum and np.count_nonzero(np.nan_to_num(values)) > 3)
        if sum_count + number_count - index < required_count:
            break
    return sum_count >= required_count
