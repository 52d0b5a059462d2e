"""The three wire formats, behind one small interface. No I/O happens here."""

from clawmini.wire import anthropic, openai_chat, openai_responses
from clawmini.wire.format import Format

FORMATS: dict[str, Format] = {
    module.FORMAT.name: module.FORMAT for module in (openai_chat, openai_responses, anthropic)
}
CHAT = openai_chat.FORMAT
