"""`preview`."""

from argparse import Namespace

from clawmini.chats import context
from clawmini.chats.assembly import Draft, Setup, ids_for
from clawmini.cli.invocation import Invocation
from clawmini.cli.output import inert, show, show_json, styled
from clawmini.core import stamping
from clawmini.errors import ClawminiError
from clawmini.formats.spans import dumps, loads
from clawmini.history import chats, layouts
from clawmini.names import DEFAULT_CHAT


def preview(arguments: Namespace) -> None:
    here = Invocation(arguments).require_settings()
    setup = Setup.of(here.settings, arguments.model)
    if "/" in arguments.chat:
        raise ClawminiError("a client makes that chat's requests; `clawmini web` shows what the model saw")
    with here.database() as db:
        chat_id = (
            chats.find(db, DEFAULT_CHAT)
            if arguments.chat == DEFAULT_CHAT
            else chats.require(db, arguments.chat)
        )
        draft = Draft(chat_id or 0, setup)
        draft.read(db, ids_for(db, draft.chat_id, setup, lambda call_id: layouts.load(db, call_id)))
        draft.read(db, draft.ids[context.to_fit(draft, here.settings.context_tokens) :])
    body = stamping.preview(next(filter(None, draft.write())), setup.style)
    if arguments.json:
        show_json(body.decode())
        return
    wire, request = setup.wire, loads(body)
    prompt = [{"role": "system", "content": request[name]} for name in wire.system_fields if name in request]
    for item in prompt + request[wire.messages_field]:
        message = wire.parse(dumps(item))
        calls = [f"-> {call.name}({call.text})" for call in message.calls]
        text = "\n".join(filter(None, [message.text, *calls]))
        show(f"{styled(f'{message.role}:', 'bold')} {inert(text)}")
