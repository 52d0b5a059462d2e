"""Anthropic's Messages as Google's Vertex and Amazon's Bedrock serve them, with the model in the path."""

import base64
import re
import struct
from contextlib import suppress
from urllib.parse import unquote

from clawmini.formats.anthropic import Anthropic, AnthropicReply
from clawmini.formats.base import Endpoint, Options
from clawmini.formats.message import Json, as_str
from clawmini.formats.reply import Reply
from clawmini.formats.spans import UnknownShapeError

_PRELUDE = struct.Struct(">III")  # of an AWS event: its length, its headers' length, and a checksum
_CHECKSUM_BYTES = 4


class Vertex(Anthropic):
    name = "anthropic-vertex"
    endpoints = {
        "count": re.compile("POST .*/publishers/anthropic/models/(?P<model>count-tokens):rawPredict"),
        "turn": re.compile("POST .*/publishers/anthropic/models/(?P<model>[^/]+):(?:streamR|r)awPredict"),
    }

    def options(self, fields: Json, endpoint: Endpoint) -> Options:
        return super().options({"model": unquote(endpoint.groups["model"])} | fields, endpoint)


class Bedrock(Anthropic):
    name = "anthropic-bedrock"
    endpoints = {
        "turn": re.compile("POST .*/model/(?P<model>.+)/invoke(?P<stream>-with-response-stream)?"),
        "unstamped": re.compile("POST .*/model/.+/converse(?:-stream)?"),
    }
    option_fields = (*Anthropic.option_fields, "anthropic_version")
    stream_type = "application/vnd.amazon.eventstream"

    def options(self, fields: Json, endpoint: Endpoint) -> Options:
        if "anthropic_version" not in fields:  # other makers' models have the same path
            raise UnknownShapeError
        in_path = {"model": unquote(endpoint.groups["model"]), "stream": endpoint.groups["stream"]}
        return super().options(fields | in_path, endpoint)

    def reply(self) -> Reply:
        return _BedrockReply()


class _BedrockReply(AnthropicReply):
    """Takes Anthropic's events out of AWS's binary frames, where each is base64 in a JSON object."""

    def __init__(self) -> None:
        super().__init__()
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> None:
        buffer = self._buffer
        buffer += chunk
        while len(buffer) >= _PRELUDE.size:
            length, headers, _ = _PRELUDE.unpack_from(buffer)
            if not _PRELUDE.size < length <= len(buffer):
                return
            self._dispatch(bytes(buffer[_PRELUDE.size + headers : length - _CHECKSUM_BYTES]))
            del buffer[:length]

    def _on_event(self, event: Json) -> None:
        if "type" in event:
            super()._on_event(event)
        elif "bytes" in event:
            with suppress(ValueError):
                self._dispatch(base64.b64decode(as_str(event["bytes"])))
        else:
            self.error, self.ended = as_str(event.get("message")) or "the stream failed", True
