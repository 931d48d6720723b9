"""Penalised likelihood under linear inequality constraints, for `wps` and `cgam`."""
