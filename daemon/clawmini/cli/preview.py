"""`preview`."""

from argparse import Namespace

from clawmini.chats import assembly, context
from clawmini.cli.invocation import Invocation
from clawmini.cli.output import inert, show, show_json, styled
from clawmini.errors import ClawminiError
from clawmini.history import chats
from clawmini.names import DEFAULT_CHAT
from clawmini.wire import FORMATS
from clawmini.wire.spans import dumps, loads


def preview(arguments: Namespace) -> None:
    here = Invocation(arguments).require_settings()
    setup = assembly.Setup.of(here.settings, arguments.model)
    if "/" in arguments.chat:
        raise ClawminiError("a client makes that chat's requests; `clawmini web` shows what the model saw")
    with here.database() as db:
        chat_id = (
            chats.find(db, DEFAULT_CHAT)
            if arguments.chat == DEFAULT_CHAT
            else chats.require(db, arguments.chat)
        )
        items = assembly.sendable(assembly.read_items(db, chat_id or 0), setup)
    body = assembly.preview(items[context.to_fit(items, setup, here.settings.context_tokens) :], setup)
    if arguments.json:
        show_json(body.decode())
        return
    wire, request = FORMATS[setup.provider.api], loads(body)
    prompt = (
        [{"role": "system", "content": request[wire.system_field]}] if wire.system_field in request else []
    )
    for item in prompt + request[wire.messages_field]:
        message = wire.parse(dumps(item))
        calls = [f"-> {call.name}({call.text})" for call in message.calls]
        text = "\n".join(filter(None, [message.text, *calls]))
        show(f"{styled(f'{message.role}:', 'bold')} {inert(text)}")
