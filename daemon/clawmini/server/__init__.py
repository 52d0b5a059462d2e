"""The daemon's process: its life, its guard, its routes and its web page."""
