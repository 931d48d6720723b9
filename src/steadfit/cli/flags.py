"""The flags of every model. An omitted flag keeps the library's default."""

from steadfit.declarations import values
from steadfit.declarations.base import Flag

READ_FLAGS = (
    Flag(
        "format", "KIND", "text, excel, sas, xport, stata, spss or parquet (default: by extension)"
    ),
    Flag("sheet", "NAME", "a workbook's sheet or an XPORT member, by name or number from 1"),
    Flag("separator", "CHAR", "one character, tab, space or fixed"),
    Flag("decimal", "MARK", "the decimal mark, . or ,"),
    Flag("encoding", "NAME", "the text's encoding, such as cp1250"),
    Flag("header", "LINE", "the line of the column names, or 0 if there is none", int),
    Flag(
        "skip",
        "LINES",
        "lines to exclude, as in 2,40-42",
        values.parse_integer_ranges,
        values.concatenate_lists,
    ),
    Flag("missing", "MARK", "a missing-value marker, replacing the defaults", combine_values=list),
    Flag("totals", "WHAT", "drop or keep totals and other summary rows"),
    Flag("ragged", "", "fill short rows with missing values"),
    Flag("repeated-headers", "", "number repeated names, and drop lines that repeat the header"),
    Flag("dates", "ORDER", "ymd, dmy or mdy: read dates as days since 1970"),
    Flag(
        "codes",
        "",
        "read labelled Stata and SPSS codes as numbers",
        option="value_labels",
        switch_value=False,
    ),
)

# These locate the table within one file: --skip 40 must not drop line 40 of another.
LOCATION_OPTIONS = ("format", "sheet", "header", "skip")

SEARCH_FLAGS = (
    Flag("rule", "RULE", "adaptive (default), or normal: the published rule for Gaussian errors"),
    Flag(
        "search-start",
        "ROWS",
        "the initial subset, as in 11-20 or by --id",
        values.split_commas,
        values.concatenate_lists,
        "start",
    ),
    Flag("start-size", "N", "the size of the initial subset", int),
    Flag("candidates", "N", "the number of random starts to try", int),
    Flag("stride", "N", "rows to add at each step; 1 forces every step", int),
)

RUN_FLAGS = (
    Flag(
        "where",
        "CONDITION",
        "fit only these rows, as in 'PARAMCD == \"SBP\" & AVISITN > 0'",
        combine_values=values.join_conditions,
    ),
    Flag(
        "conf-level",
        "P",
        "the confidence level of all limits (default: 0.95)",
        values.parse_confidence_level,
    ),
    Flag("search", "", "find the rows that disagree with the model, and what they change"),
    Flag("compare-groups", "COLUMN", "check the level and spread of each site, or other group"),
    Flag(
        "subject",
        "COLUMN",
        "the subject of repeated rows, if the model does not name it",
        requires=("compare_groups",),
    ),
    Flag(
        "visit",
        "COLUMN",
        "the time order of a subject's rows, if the model does not give it",
        requires=("compare_groups",),
    ),
    Flag(
        "group-alpha",
        "P",
        "the probability of flagging any ordinary group (default: 0.01)",
        float,
        requires=("compare_groups",),
    ),
    Flag("by", "COLUMN", "fit each group; repeat it to cross columns", combine_values=list),
    Flag("id", "COLUMN", "name the rows by this column (default: number them from 1)"),
    Flag("seed", "N", "the random seed (default: 0)", int),
    Flag("jobs", "N", "processes for many fits; -1 for one per core (default: 1)", int),
    Flag("scheduler", "ADDRESS", "run many fits on the Dask cluster at this address"),
)

OUTPUT_FLAGS = (
    Flag("json", "", "print JSON in place of the summary"),
    Flag("out", "DIR", "write the tables there, as CSV"),
    Flag("report", "FILE.html", "write a self-contained HTML report"),
    Flag("plot", "DIR|screen", "write the plots there, or show them"),
    Flag("plot-format", "FMT", "png (default), svg, pdf, ps or eps", requires=("plot",)),
    Flag("save", "FILE.json", "save the model, for steadfit predict"),
    Flag(
        "save-clean",
        "FILE.json",
        "save the model without the outliers of --search",
        requires=("search",),
    ),
    Flag(
        "save-limits",
        "WHICH",
        "the limits that a saved model supports: predict (default), all or minimal",
        requires=("save", "save_clean"),
    ),
    Flag("blind", "COLUMN", "show nothing of this column's labels or effect"),
)
