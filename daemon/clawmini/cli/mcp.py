"""The `mcp` command: a read-only MCP server over the history, on stdio."""

import asyncio
from argparse import Namespace

from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from clawmini import __version__
from clawmini.cli.invocation import Invocation
from clawmini.errors import ClawminiError
from clawmini.history.recall import TOOLS, Recall
from clawmini.times import system_clock

_INSTRUCTIONS = (
    "Holds the user's past conversations with models, from all of their programs, with true times. "
    "Use it for questions such as what was done yesterday, or where something was discussed."
)
_ONLY_READS = types.ToolAnnotations(read_only_hint=True, open_world_hint=False)


def mcp(arguments: Namespace) -> None:
    Invocation(arguments).warn()

    def run(asked: types.CallToolRequestParams) -> str:
        invocation = Invocation(arguments)  # anew each time, as the zone can change while a client runs
        with invocation.database() as db:
            return Recall(db, system_clock(), invocation.zone).run(asked.name, asked.arguments or {})

    async def list_tools(*_: object) -> types.ListToolsResult:
        tools = [
            types.Tool(name=name, description=description, input_schema=parameters, annotations=_ONLY_READS)
            for name, description, parameters in TOOLS.values()
        ]
        return types.ListToolsResult(tools=tools)

    async def call_tool(_: object, asked: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            text, failed = await asyncio.to_thread(run, asked), False
        except ClawminiError as error:
            text, failed = str(error), True
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=failed)

    async def serve() -> None:
        server = Server(
            "clawmini",
            version=__version__,
            instructions=_INSTRUCTIONS,
            on_list_tools=list_tools,
            on_call_tool=call_tool,
        )
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    asyncio.run(serve())
