"""For each client: how it is set up, and what the person does with it."""

import json
from urllib.request import Request, urlopen
from uuid import uuid4

import pexpect

from tests.real_clients.session import KEY

FIRST = "Good morning, tell me what you can do."
READ = "Look in notes.txt for me."
THIRD = "Thanks. Say that again."
DELEGATE = "Have a helper check that."
TOMORROW = "I am back. Tell me the news."
AFTER = "Carry on from there."  # the first message after a compaction
TASK = "Find out where the kettle is."
CLOCK = """const ahead = process.env.TZ == "Etc/GMT-12" ? 86_400_000 : 0;
Date = new Proxy(Date, {construct: (D, given) => given.length ? new D(...given) : new D(D.now() + ahead)});"""
SUMMARY = "We looked for the kettle, and the notes said that it is in the shed. Nothing is left to do."
SNAPSHOT = f"<state_snapshot>{SUMMARY}</state_snapshot>"


def claude(s, **env):
    s.env |= {"ANTHROPIC_BASE_URL": s.url, "DISABLE_TELEMETRY": "1", "DISABLE_AUTOUPDATER": "1"}
    s.env |= {"DISABLE_ERROR_REPORTING": "1"} | (env or {"ANTHROPIC_AUTH_TOKEN": KEY})
    trusted = {str(s.project): {"hasTrustDialogAccepted": True}}
    s.write(".claude.json", {"hasCompletedOnboarding": True, "theme": "dark", "projects": trusted})
    s.write(".claude/settings.json", {"permissions": {"allow": ["Bash", "Agent"], "defaultMode": "dontAsk"}})
    s.write(".claude/commands/tidy.md", "Put $ARGUMENTS in order.")
    s.write(s.project / "CLAUDE.md", "Be brief.")
    s.answers["You are naming a coding session"] = json.dumps({"title": "Kettle"})
    s.answers["CRITICAL: Respond with TEXT ONLY"] = f"<summary>{SUMMARY}</summary>"
    helper = {"description": "Check", "prompt": TASK, "subagent_type": "general-purpose"}
    with s.terminal("claude", ready="❯"):
        s.enter(s.types(FIRST))
        s.enter(s.types(READ, ("Read", {"file_path": str(s.project / "notes.txt")})))
        s.enter(s.types("!echo shell"))
        s.enter(s.types("/tidy my desk"))
        s.enter(s.types("Wait a little.", ("Bash", {"command": "sleep 3"})), wait=False)
        s.child.expect("sleep")
        s.enter(s.types("Typed while the tool ran."))
        s.delay = 3
        for text in ("Take your time.", "First in the queue.", "Second in the queue."):
            s.enter(s.types(text), wait=False)
        s.delay = 0
        s.settle()
        s.enter(s.types(DELEGATE, ("Agent", helper)))
        s.enter(s.types("/btw explain kettles."))
        s.child.send("\x1b")
        s.settle()
    s.next_day()
    with s.terminal("claude", "--continue", ready="❯"):
        s.enter(s.types(TOMORROW))
        s.enter(s.types("/compact"))
        s.enter(s.types(AFTER))
    s.run("claude", "--continue", "-p", s.types(THIRD))


def claude_hints(s):
    claude(s, CLAUDE_CODE_GATEWAY_HINT_HEADERS="1", CLAUDE_CODE_OAUTH_TOKEN=f"sk-ant-oat01-{KEY}")


def claude_older_model(s):
    """For such a model it has no system messages among the others, and wraps more in reminders."""
    claude(s, ANTHROPIC_AUTH_TOKEN=KEY, ANTHROPIC_MODEL="claude-haiku-4-5")


def gemini(s):
    s.env |= {"GOOGLE_GEMINI_BASE_URL": s.url, "GEMINI_API_KEY": KEY}
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
    }
    s.write(".gemini/settings.json", settings)
    s.write(s.project / "GEMINI.md", "Be brief.")
    s.answers["complexity_score"] = json.dumps({"complexity_reasoning": "Easy.", "complexity_score": 1})
    s.answers["responsible for distilling chat history"] = SNAPSHOT
    with s.terminal("gemini", "--yolo", ready="Type your message"):
        s.enter(s.types(FIRST))
        s.enter(s.types(READ, ("read_file", {"file_path": "notes.txt"})))
        s.enter(s.types("Sum up @notes.txt briefly."))
        task = ("invoke_agent", {"agent_name": "generalist", "prompt": TASK})
        s.enter(s.types(DELEGATE, task, ("complete_task", {"result": {"response": "The shed."}})))
    s.next_day()
    with s.terminal("gemini", "--yolo", "--resume", "latest", ready="Type your message"):
        s.enter(s.types(TOMORROW))
        s.enter("/compress")
        s.enter(s.types(AFTER))
    s.run("gemini", "--resume", "latest", "-p", s.types(THIRD))


def three_turns(s, start, resume, read):
    """Two turns, the second with a tool call, and a third on the next day. Each is a run of its own."""
    s.run(*start, s.types(FIRST))
    s.run(*resume, s.types(READ, read))
    s.next_day()
    s.run(*resume, s.types(TOMORROW))


def qwen(s):
    s.env |= {"OPENAI_BASE_URL": f"{s.url}/v1", "OPENAI_API_KEY": KEY, "OPENAI_MODEL": "m"}
    settings = {"general": {"enableAutoUpdate": False}, "privacy": {"usageStatisticsEnabled": False}}
    s.write(".qwen/settings.json", settings | {"security": {"auth": {"selectedType": "openai"}}})
    s.answers["You are now acting as the managed memory"] = "Nothing to keep."
    s.answers["You are a security classifier"] = json.dumps({"shouldBlock": False})
    s.answers["You are the component that summarizes"] = SNAPSHOT
    resume = ("qwen", "--approval-mode", "auto", "--continue")
    three_turns(s, ["qwen"], resume, ("read_file", {"file_path": str(s.project / "notes.txt")}))
    helper = {"description": "Check", "prompt": TASK, "subagent_type": "general-purpose"}
    with s.terminal(*resume, ready="Type your message"):
        s.enter(s.types(DELEGATE, ("agent", helper)))
        s.enter(s.types("Sum up @notes.txt briefly."))
        s.enter("/compress")
        s.enter(s.types(AFTER))


def pi(s):
    s.env |= {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
    mock = {"baseUrl": f"{s.url}/v1", "api": "openai-completions", "apiKey": KEY}
    s.write(".pi/agent/models.json", {"providers": {"mock": mock | {"models": [{"id": "m"}]}}})
    settings = {"defaultProvider": "mock", "defaultModel": "m", "compaction": {"keepRecentTokens": 10}}
    s.write(".pi/agent/settings.json", settings)
    three_turns(s, ["pi", "-p"], ["pi", "-c", "-p"], ("read", {"path": "notes.txt"}))
    with s.terminal("pi", "-c", ready="Answer"):
        s.enter("/compact")
        s.enter(s.types("!echo shell"), wait=False)
        s.untimed.append("!echo shell")
        s.settle()
        s.enter(s.types(AFTER))


def cline(s):
    s.env |= {"CLINE_NO_AUTO_UPDATE": "1", "CLINE_TELEMETRY_DISABLED": "1"}
    s.write(
        ".cline/data/settings/global-settings.json", {"telemetryOptOut": True, "autoUpdateEnabled": False}
    )
    s.run("cline", "auth", "-p", "openai-compatible", "-b", f"{s.url}/v1", "-k", KEY, "-m", "m")
    read = ("read_files", {"files": [{"path": str(s.project / "notes.txt")}]})
    with s.terminal("cline", "-i", ready="Plan"):
        s.child.send("\x1b")  # closes an announcement
        s.settle()
        s.enter(s.types(FIRST))
        s.enter(s.types(READ, read))
        s.enter(s.types(DELEGATE, ("spawn_agent", {"systemPrompt": "You help.", "task": TASK})))
    session = json.loads(s.run("cline", "history", "--json"))[0]["sessionId"]
    s.next_day()
    with s.terminal("cline", "-i", "--id", session, ready="Plan"):
        s.enter(s.types(TOMORROW))
        s.enter("/compact")
        s.enter(s.types(AFTER))
    s.run("cline", s.types(THIRD, ("submit_and_exit", {"summary": "It is in the shed.", "verified": True})))


def continue_(s):
    s.env |= {"CONTINUE_TELEMETRY_ENABLED": "0", "CONTINUE_CLI_DISABLE_AUTO_UPDATE": "1"}
    model = {"name": "m", "provider": "openai", "model": "m", "apiKey": KEY, "apiBase": f"{s.url}/v1"}
    helper = model | {"name": "helper", "roles": ["subagent"], "chatOptions": {"baseSystemMessage": "Help."}}
    s.write("config.yaml", {"name": "mock", "version": "1.0.0", "schema": "v1", "models": [model, helper]})
    # It takes the date in UTC, so its clock has to move.
    s.write("clock.cjs", CLOCK)
    s.env["NODE_OPTIONS"] = f"--require {s.home}/clock.cjs"
    s.answers["Please provide a concise summary"] = SUMMARY
    cn = ("cn", "--config", str(s.home / "config.yaml"))
    three_turns(s, [*cn, "-p"], [*cn, "--resume", "-p"], ("Read", {"filepath": "notes.txt"}))
    task = ("Subagent", {"description": "Check", "prompt": TASK, "subagent_name": "helper"})
    with s.terminal(*cn, "--beta-subagent-tool", "--auto", "--resume", ready="Ask anything"):
        s.enter(s.types(DELEGATE, task))
        s.enter("/compact")
        s.enter(s.types(AFTER))


def crush(s):
    s.env |= {"CRUSH_DISABLE_METRICS": "1", "CRUSH_DISABLE_PROVIDER_AUTO_UPDATE": "1"}
    mock = {"type": "openai-compat", "base_url": f"{s.url}/v1", "api_key": KEY}
    mock["models"] = [{"id": "m", "name": "m", "context_window": 200_000, "default_max_tokens": 1000}]
    models = {size: {"provider": "mock", "model": "m"} for size in ("large", "small")}
    s.write(".config/crush/crush.json", {"providers": {"mock": mock}, "models": models})
    s.write(s.project / "AGENTS.md", "Be brief.")
    s.answers["You are summarizing a conversation"] = SUMMARY
    with s.terminal("crush", "--yolo", ready="Yolo"):
        s.enter(s.types(FIRST))
        s.enter(s.types(READ, ("view", {"file_path": "notes.txt"})))
        s.enter(s.types(DELEGATE, ("agent", {"prompt": TASK})))
    s.next_day()
    with s.terminal("crush", "--yolo", ready="Yolo"):
        s.enter("\x13", wait=False)  # the list of sessions
        s.enter(s.types(TOMORROW))
        s.child.send("\x10")  # the list of commands
        s.enter("Summarize")
        s.enter(s.types(AFTER))


def codex(s):
    s.env["MOCK_KEY"] = KEY
    lines = ['model = "m"', 'model_provider = "mock"', "check_for_update_on_startup = false"]
    lines += ["analytics.enabled = false", "[model_providers.mock]", 'name = "mock"', 'env_key = "MOCK_KEY"']
    s.write(".codex/config.toml", "\n".join([*lines, f'base_url = "{s.url}/v1"']))
    s.write(s.project / "AGENTS.md", "Be brief.")
    resume = ("codex", "exec", "resume", "--last")
    three_turns(s, ["codex", "exec"], resume, ("exec_command", {"cmd": "cat notes.txt"}))
    task = ("multi_agent_v1.spawn_agent", {"message": TASK})
    s.run(*resume, s.types(DELEGATE, task, ("exec_command", {"cmd": "sleep 2"})))
    s.run(*resume, "-c", "model_auto_compact_token_limit=5", s.types(AFTER))
    s.run(*resume, s.types(THIRD))


def opencode(s):
    s.env |= {"OPENCODE_DISABLE_AUTOUPDATE": "1", "OPENCODE_DISABLE_MODELS_FETCH": "1"}
    options = {"baseURL": f"{s.url}/v1", "apiKey": KEY}
    models = {"m": {"limit": {"context": 100_000, "output": 1000}}}
    mock = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": models}
    s.write(".config/opencode/opencode.json", {"provider": {"mock": mock}, "model": "mock/m"})
    resume = ("opencode", "run", "-c")
    s.run("opencode", "run", input=s.types(FIRST))
    s.run(*resume, input=s.types(READ, ("read", {"filePath": "notes.txt"})))
    s.next_day()
    s.run(*resume, input=s.types(TOMORROW))
    helper = {"description": "Check", "prompt": TASK, "subagent_type": "general"}
    s.run(*resume, input=s.types(DELEGATE, ("task", helper)))
    with s.terminal("opencode", "-c", ready="Answer"):
        s.enter("/compact")
    s.run(*resume, input=s.types(AFTER))


def aider(s):
    s.env |= {"OPENAI_API_BASE": f"{s.url}/v1", "OPENAI_API_KEY": KEY}
    s.env |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    start = ["aider", "--model", "openai/gpt-4o", "--no-analytics", "--no-check-update", "--no-gitignore"]
    start += ["--no-show-release-notes", "--no-fancy-input", "--no-pretty", "notes.txt"]
    s.run(*start, input=f"{s.types(FIRST)}\n{s.types(READ)}\n{s.types(THIRD)}\n")
    s.next_day()
    s.run(*start, "--restore-chat-history", "-m", s.types(TOMORROW))
    s.run(*start, "--restore-chat-history", "--max-chat-history-tokens", "60", "-m", s.types(AFTER))


def open_webui(s):
    """Posts what its page would post."""
    s.env |= {"OPENAI_API_BASE_URL": f"{s.url}/v1", "OPENAI_API_KEY": KEY, "DATA_DIR": str(s.home)}
    s.env |= {"WEBUI_AUTH": "false", "OFFLINE_MODE": "true", "ANONYMIZED_TELEMETRY": "false"}
    s.env |= {"BYPASS_EMBEDDING_AND_RETRIEVAL": "true", "RAG_EMBEDDING_ENGINE": "openai"}
    s.env |= {"ENABLE_OLLAMA_API": "false", "ENABLE_SUBAGENTS": "true", "ENABLE_CONTEXT_COMPACTION": "true"}
    headers, chat = {"Content-Type": "application/json"}, {"parent_id": None}

    def post(path, body):
        request = Request(f"http://127.0.0.1:8080/api/{path}", json.dumps(body).encode(), headers)
        with urlopen(request) as response:
            return json.load(response)

    def turn(text, **more):
        asked = {"id": str(uuid4()), "parentId": chat["parent_id"], "role": "user", "content": text}
        tasks = dict.fromkeys(["title_generation", "tags_generation", "follow_up_generation"], True)
        body = {"model": "m", "stream": True, "session_id": "page", "id": str(uuid4()), "user_message": asked}
        answer = post(
            "chat/completions", body | chat | more | {"messages": [asked], "background_tasks": tasks}
        )
        chat.update(chat_id=answer["chat_id"], parent_id=body["id"])
        s.settle()

    with s.terminal("open-webui", "serve", "--host", "127.0.0.1", ready="Started server process"):
        s.child.expect(pexpect.TIMEOUT, timeout=10)
        headers["Authorization"] = "Bearer " + post("v1/auths/signin", {"email": "", "password": ""})["token"]
        turn(s.types(FIRST))
        turn(s.types(READ, ("get_current_timestamp", {})))
        turn(
            s.types(THIRD), files=[{"type": "text", "name": "notes", "content": "The kettle is in the shed."}]
        )
        turn(s.types(TOMORROW))
        turn(s.types(DELEGATE, ("delegate_task", {"task": TASK, "context": "It may be in the shed."})))
        turn(s.types(AFTER), params={"compact_token_threshold": 10})


# By client and variant: the driver, and how many conversations and subagents it starts.
DRIVERS = {
    "aider": (aider, 2, 0),  # nothing links a summary of the whole conversation to it
    "claude": (claude, 1, 1),
    "claude.hints": (claude_hints, 1, 1),
    "claude.older-model": (claude_older_model, 1, 1),
    "cline": (cline, 2, 1),  # the second has no terminal
    "codex": (codex, 1, 1),
    "continue": (continue_, 1, 1),
    "crush": (crush, 1, 1),
    "gemini": (gemini, 1, 1),
    "open-webui": (open_webui, 1, 1),
    "opencode": (opencode, 1, 1),
    "pi": (pi, 1, 0),
    "qwen": (qwen, 1, 1),
}
