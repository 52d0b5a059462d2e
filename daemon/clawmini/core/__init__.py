"""The one way to a provider's request: parse it, align it, decide its stamps, splice them in, store it.

Everything here is synchronous, and knows no socket and no event loop. Start at `core.py`.
"""
