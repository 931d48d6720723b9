"""The Cox partial likelihood on nested risk sets, its maximization and diagnostics."""
