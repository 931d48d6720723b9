"""Summary rows are never observations, and observations are never summary rows."""

import io

import pytest

import steadfit as sf

GROUP_A = "site,x,y\nA,1,9\nA,2,7\nA,3,6\nA,4,6\n"
GROUP_B = "B,5,5\nB,6,3\n"


@pytest.mark.parametrize(
    ("middle", "footer"),
    [
        ("A Total,10,28\n", "B Total,11,8\nGrand Total,21,36\n"),
        ("Total A,10,28\n", "Total B,11,8\n"),
        ("Subtotal,10,28\n", "Subtotal,11,8\n"),
        ("Total,10,28\n", "Total,11,8\n"),
        ("Total for site A,10,28\n", "Total for site B,11,8\n"),
        ("Mean,2.5,7\nSD,1.3,1.4\nN,4,4\n", "Mean,5.5,4\nSD,0.7,1.4\nN,2,2\n"),
        ("", "Mean,3.5,6\nSD,1.9,2.1\nN,6,6\n"),
        ("", "n,6,6\nMEAN,3.5,6\nStd Dev,1.9,2.1\nMedian,3.5,6\nMin,1,3\nMax,6,9\n"),
        ("", "SD,1.9,2.1\nN,6,6\n"),
        ("A Count,4,4\n", "B Count,2,2\nGrand Count,6,6\n"),
        ("A Max,4,9\n", "B Max,6,5\n"),
        ("A Ergebnis,10,28\n", "B Ergebnis,11,8\nGesamtergebnis,21,36\n"),
        ("A Result,10,28\n", "B Result,11,8\nTotal Result,21,36\n"),
        ("", "Avg,3.5,6\nStDev,1.9,2.1\n"),
        ("", "Overall,3.5,6\n"),
    ],
)
def test_summary_rows_raise_by_default_and_are_dropped_on_request(middle, footer):
    text = GROUP_A + middle + GROUP_B + footer
    with pytest.raises(sf.SteadfitError, match="--totals drop"):
        sf.read_table(io.StringIO(text))
    assert sf.read_table(io.StringIO(text), totals="drop")["x"].tolist() == [1, 2, 3, 4, 5, 6]
    assert len(sf.read_table(io.StringIO(text), totals="keep")) == text.count("\n") - 1


@pytest.mark.parametrize(
    "labels",
    [
        ["Partial", "Total", "Partial", "Partial", "Total"],
        ["Y", "Y", "Y", "Y", "N"],
        ["CR", "PR", "CR", "PD", "SD"],
        ["HDL", "LDL", "HDL", "LDL", "Total cholesterol"],
        ["Cell Count", "Platelet Count", "pH", "pH", "pH"],
        ["Overall survival", "Lab result", "PFS", "PFS", "PFS"],
        ["Ann", "Bob", "Cy", "Min", "Max"],
    ],
)
def test_levels_that_resemble_summary_labels_are_kept(labels):
    text = "g,y\n" + "".join(f"{g},{y}\n" for g, y in zip(labels, [3, 8, 4, 1, 7], strict=True))
    assert sf.read_table(io.StringIO(text), totals="drop")["g"].tolist() == labels


def test_unknown_label_after_summary_row_raises():
    text = GROUP_A + GROUP_B + "Mean,3.5,6\nSkewness,0,0.1\n"
    with pytest.raises(sf.SteadfitError, match="follows a summary row: 'Skewness'"):
        sf.read_table(io.StringIO(text), totals="drop")
    assert len(sf.read_table(io.StringIO(text), totals="drop", skip=9)) == 6
