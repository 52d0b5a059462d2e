"""clawmini gives language models a sense of time."""

__version__ = "0.3.0"
