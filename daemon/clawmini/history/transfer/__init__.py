"""Export and import, as JSON Lines."""

FORMAT = 1  # of an export
