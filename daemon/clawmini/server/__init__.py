"""The daemon's process: its lifecycle, access checks, routes and web page."""
