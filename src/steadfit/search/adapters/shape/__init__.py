"""The search of `cgam`, and of `wps` outside least squares."""
