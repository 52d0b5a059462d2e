"""What a chat may be called, and what counts as a message."""

import re

from clawmini.errors import ClawminiError

DEFAULT_CHAT = "default"


def check_chat_name(name: str) -> str:
    """A slash is left to the gateway's chats, so that the two kinds never share a name."""
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise ClawminiError(
            f"cannot write to a chat named {name[:120]!r}: use up to 100 letters, digits, '_', '-' and '.'"
        )
    return name


def check_text(text: str, what: str = "message") -> str:
    if not text.strip():
        raise ClawminiError(f"the {what} is blank")
    return text
