"""What `wps` and `cgam` share: the response and its family, and the result's base class."""
