"""All that a blind review may show, as an allowlist.

The reader is assumed to hold every blind output and the data without the treatment column. A view
copies its allowlisted fields out of a result and keeps no reference to it, so no renderer, `repr`
or pickle can reach anything else. Before adding a field, consider that:

- a precise residual and its known response give the mean of that row's arm;
- a residual standard deviation and the known total variance give the size of the effect;
- a statistic by step is a sorted list of residuals, and a shift is a multiple of a residual;
- the mere presence of a withheld warning can mean that an arm has no events.
"""
