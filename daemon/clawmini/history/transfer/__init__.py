"""Export and import, as JSON Lines."""

FORMAT = 3  # of an export
