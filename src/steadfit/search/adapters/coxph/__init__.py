"""The adapters of a Cox model: by row, and by subject or cluster."""
