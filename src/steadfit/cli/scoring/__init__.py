"""`steadfit predict` in batches, so that its memory does not depend on the number of rows."""
