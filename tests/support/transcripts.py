"""Writes history files as other tools do. The clock moves a minute with each record that the person types."""

import json
from datetime import timedelta
from uuid import uuid4

from tests.support.client import text
from tests.support.world import local


class Writer:
    def __init__(self, session="s1", at="2026-03-28 14:00"):
        self.session, self.now, self.records = session, local(at), []

    def tick(self, **duration):
        self.now += timedelta(**duration or {"seconds": 1})
        return self.now.isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def before_typing(self):
        self.now = self.now.replace(second=0, microsecond=0) + timedelta(minutes=1)

    def save(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = (
            one if isinstance(one, str) else json.dumps(one, separators=(",", ":")) for one in self.records
        )
        path.write_text("".join(f"{line}\n" for line in lines))
        return path


class ClaudeCode(Writer):
    last = None

    def __init__(self, *given, agent=None, **more):
        super().__init__(*given, **more)
        self.common = {"isSidechain": bool(agent), "cwd": "/home/ada/shed", "userType": "external"}
        self.common |= {"version": "2.1.358", "gitBranch": "main"} | ({"agentId": agent} if agent else {})

    def add(self, kind, **fields):
        record = {"parentUuid": self.last, "type": kind, "uuid": str(uuid4()), "timestamp": self.tick()}
        self.records.append(record | self.common | {"sessionId": self.session} | fields)
        self.last = record["uuid"]
        return self.last

    def user(self, content, **fields):
        self.before_typing()
        return self.add("user", message={"role": "user", "content": content}, **fields)

    def block(self, reply_id, block, output_tokens=7, stop="end_turn", model="claude-sonnet-4-5", **fields):
        usage = {"input_tokens": 5, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20}
        usage["cache_creation"] = {"ephemeral_5m_input_tokens": 5, "ephemeral_1h_input_tokens": 15}
        message = {
            "id": reply_id,
            "role": "assistant",
            "model": model,
            "content": [block],
            "stop_reason": stop,
        }
        return self.add(
            "assistant", message=message | {"usage": usage | {"output_tokens": output_tokens}}, **fields
        )

    def reply(self, *blocks, **options):
        reply_id = f"msg_{uuid4().hex}"
        blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
        for block in blocks:
            self.block(reply_id, block, **options)
        return {"role": "assistant", "content": blocks}

    def result(self, call, output, **fields):
        block = {"type": "tool_result", "tool_use_id": call["id"], "content": output}
        self.add("user", message={"role": "user", "content": [block]}, **fields)
        return block


def tool_use(name="Bash", **arguments):
    return {"type": "tool_use", "id": f"toolu_0{uuid4().hex}", "name": name, "input": arguments}


def thinking(signature, text="Hm."):
    return {"type": "thinking", "thinking": text, "signature": signature}


class Codex(Writer):
    total = 0

    def __init__(self, *given, meta=None, **more):
        super().__init__(*given, **more)
        self.items = []
        self.add("session_meta", {"id": self.session, "cwd": "/home/ada/shed"} | (meta or {}))

    def add(self, kind, payload):
        self.records.append({"timestamp": self.tick(milliseconds=1), "type": kind, "payload": payload})

    def item(self, item):
        self.add("response_item", item)
        self.items.append(item)

    def message(self, role, text):
        content = [{"type": "output_text" if role == "assistant" else "input_text", "text": text}]
        self.item({"type": "message", "role": role, "content": content})

    def user(self, text):
        self.before_typing()
        self.add("event_msg", {"type": "task_started"})
        self.add("turn_context", {"model": "gpt-5"})
        self.message("user", text)
        self.add("event_msg", {"type": "user_message", "message": text})

    def reply(self, text):
        self.tick(seconds=2)
        self.add("event_msg", {"type": "agent_message", "message": text})
        self.message("assistant", text)
        self.count()

    def call(self, output):
        call_id = f"call_0{uuid4().hex}"
        self.item({"type": "reasoning", "summary": [], "encrypted_content": "x"})
        self.item({"type": "function_call", "name": "shell", "arguments": "{}", "call_id": call_id})
        self.item({"type": "function_call_output", "call_id": call_id, "output": output})
        self.count()

    def count(self):
        self.total += 1
        usage = {"input_tokens": 100, "cached_input_tokens": 60, "output_tokens": 7}
        info = {"total_token_usage": {"input_tokens": 100 * self.total}, "last_token_usage": usage}
        for _ in range(2):
            self.add("event_msg", {"type": "token_count", "info": info})


class ChatGPT(Writer):
    def __init__(self, *given, title=None, **more):
        super().__init__(*given, **more)
        self.nodes, self.last, self.title = {"root": {"message": None, "parent": None}}, "root", title

    def add(self, role, *parts, metadata=None, **fields):
        self.before_typing()
        name = str(uuid4())
        message = {
            "id": name,
            "author": {"role": role, "name": None, "metadata": {}},
            "create_time": self.now.timestamp(),
            "update_time": None,
            "content": {"content_type": "text", "parts": list(parts)},
            "status": "finished_successfully",
            "end_turn": True,
            "weight": 1.0,
            "metadata": ({"model_slug": "gpt-4o"} if role == "assistant" else {}) | (metadata or {}) or None,
            "recipient": "all",
        }
        self.nodes[name] = {"id": name, "message": message | fields, "parent": self.last, "children": None}
        self.last = name
        return name

    @property
    def conversation(self):
        head = {"title": self.title, "create_time": local("2026-03-28 14:00").timestamp()}
        return head | {"mapping": self.nodes, "current_node": self.last, "conversation_id": self.session}


def exchange(log, words="Hello."):
    log.user(words)
    log.reply(f"Re: {words}")
    return log


def opencode_export():
    def message(name, role, *parts, **info):
        times = {"created": 1774720860_000, "completed": 1774720865_000}
        tokens = {"input": 10, "output": 3, "reasoning": 2, "total": 19, "cache": {"read": 4, "write": 0}}
        return {
            "info": {"id": name, "role": role, "time": times, "modelID": "m", "tokens": tokens} | info,
            "parts": parts,
        }

    state = {"input": {"path": "a"}, "output": "a kettle", "time": {"end": 1774720863_000}}
    messages = [
        message("1", "user", text("Read it."), text("Called the Read tool", synthetic=True)),
        message("2", "assistant", {"type": "tool", "tool": "read", "callID": "call_0", "state": state}),
        message("3", "assistant", text("A kettle."), {"type": "step-finish", "tokens": {"input": 10}}),
    ]
    return {"info": {"id": "ses_1", "title": "The kettle", "directory": "/shed"}, "messages": messages}


def chatgpt_tree():
    tree = ChatGPT(title="Tea or coffee?")
    tree.add("system", "", metadata={"is_visually_hidden_from_conversation": True})
    tree.add("user", content={"content_type": "user_editable_context", "user_profile": "I am Ada."})
    asked = tree.add(
        "user", {"content_type": "image_asset_pointer"}, "Which is this? \ud83d", create_time=None
    )
    seen = tree.add("assistant", "Tea.")
    tree.last = asked
    tree.add("assistant", recipient="python", content={"content_type": "code", "text": "look()"})
    tree.add("tool", content={"content_type": "execution_output", "text": "brown"})
    tree.add("assistant", "Coffee.")
    tree.last = seen
    return tree


def claude_ai_export():
    def message(uuid, parent, sender, **fields):
        return {
            "uuid": uuid,
            "parent_message_uuid": parent,
            "sender": sender,
            "created_at": "2026-03-28T18:01:00Z",
        } | fields

    used = [
        text("Looking."),
        tool_use("search"),
        {"type": "tool_result", "content": [text("Found.")]},
        text("Here."),
    ]
    messages = [
        message(
            "1",
            "root",
            "human",
            text="Sum it up.",
            content=[],
            attachments=[{"extracted_content": "Pasted."}],
        ),
        message("2", "1", "assistant", text="", content=used),
        message("3", "1", "assistant", text="Again.", content=[text("Again.")]),
    ]
    return [{"uuid": "c1", "name": "", "chat_messages": messages}]


def every_format():
    claude, codex, call = exchange(ClaudeCode()), exchange(Codex()), tool_use()
    claude.reply(thinking("s" * 20), call)
    claude.result(call, [text("ok")])
    claude.add("attachment", attachment={"type": "queued_command", "prompt": "More."})
    codex.call("ok")
    codex.add("compacted", {"message": "x"})
    documents = [[chatgpt_tree().conversation], claude_ai_export(), json.loads(json.dumps(opencode_export()))]
    return [claude.records, codex.records, *([document] for document in documents)]


def places(value):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, inner in items:
        yield value, key
        yield from places(inner)
