"""Export and import, as JSON Lines."""

FORMAT = 2  # of an export
