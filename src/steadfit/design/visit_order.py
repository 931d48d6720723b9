"""The time order of visit labels, which alphabetical order gets wrong for "Week 2", "Week 10"."""

import re
from collections.abc import Sequence
from typing import Any

# A minus sign counts only at the start of a word: "Day -7" is negative, and "Visit-7" is not.
_NUMBER_PATTERN = re.compile(r"((?:(?<![\w.])-)?\d+(?:\.\d+)?)")
# Labels that precede every numbered visit, in this order.
_LEADING_LABELS = ("screening", "baseline")


def find_time_order(labels: Sequence[Any]) -> list[int] | None:
    """Return the indices of text `labels` in time order, or None if they do not determine it.

    They do if they differ only in their numbers, or if each is one letter.

    >>> find_time_order(["Baseline", "Week 10", "Week 2"])
    [0, 2, 1]
    >>> find_time_order(["Day 7", "Month 1", "Week 2"]) is None
    True
    """
    keys: list[tuple[Any, ...]] = []
    templates = set()
    for label in labels:
        text = str(label).strip().casefold()
        if text in _LEADING_LABELS:
            keys.append((0, _LEADING_LABELS.index(text)))
        elif len(text) == 1 and text.isalpha():
            keys.append((1, ord(text)))
            templates.add("letter")
        else:
            parts = _NUMBER_PATTERN.split(text)
            keys.append((1, *map(float, parts[1::2])))
            templates.add("#".join(part.strip().removesuffix("s") for part in parts[::2]))
    # In a date such as 01/02/2020, the first number need not be the most significant.
    is_date = any(re.fullmatch(r"#[./]#([./]#)?", template) for template in templates)
    if len(templates) > 1 or is_date or len(set(keys)) < len(keys):
        return None
    return sorted(range(len(keys)), key=keys.__getitem__)
