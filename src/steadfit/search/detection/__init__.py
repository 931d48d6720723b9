"""The decision rules: which units of a finished search are outliers, and why."""
