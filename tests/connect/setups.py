"""Ways in which people set their clients up, and where each then sends its requests.

`test_setups.py` holds clawmini to this table, and `real_clients.py` holds the table to the real clients.
"""

import base64
import json
import subprocess
from dataclasses import dataclass, field

from clawmini.connect.client import ANTHROPIC, DEEPSEEK, GOOGLE, OPENAI, OPENROUTER

A, B = "https://a.example/v1", "https://b.example/api"
CHATGPT = "https://chatgpt.com/backend-api/codex"
DASHSCOPE = "https://dashscope.aliyuncs.com/compatible-mode/v1"
PROVIDERS = {
    name: {"baseUrl": url} for name, url in {"a": A, "b": B, "chatgpt": CHATGPT, "ali": DASHSCOPE}.items()
}


@dataclass
class Setup:
    command: str  # the client, and the words that bear on its destination
    url: str | None  # where its requests go; None if clawmini leaves that unknown
    variables: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)  # under the home folder; it is started in project/src
    run: str = ""  # words from the error, if `run` refuses
    connect: str | None = ""  # likewise; None if a flag or the project overrides what `connect` writes
    later: str = ""  # a base URL's variable that still takes effect if it is set after `connect`

    @property
    def client(self):
        return self.command.split()[0]

    def write(self, home):
        """Makes the files, and returns the folder to start in."""
        (folder := home / "project/src").mkdir(parents=True)
        subprocess.run(["git", "init", "-q", folder.parent], check=True)
        for name, content in self.files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(content if isinstance(content, str) else json.dumps(content, indent=2))
            (home / name).chmod(0o600)
        return folder


def claude_at(url):
    return {"env": {"ANTHROPIC_BASE_URL": url}}


def chatgpt(plan):
    claims = {"exp": 4 * 10**9, "https://api.openai.com/auth": {"chatgpt_plan_type": plan}}
    token = f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.c2ln"
    tokens = {"id_token": token, "access_token": token, "refresh_token": "r", "account_id": "x"}
    return {
        ".codex/auth.json": {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2099-01-01T00:00:00Z"}
    }


def opencode_at(url):
    return {"provider": {"anthropic": {"options": {"baseURL": url}}}}


def gemini_by(method):
    return {".gemini/settings.json": {"security": {"auth": {"selectedType": method}}}}


def qwen_at(*urls):
    models = [{"id": "m", "envKey": "OWN_KEY", "baseUrl": url} for url in urls]
    settings = {
        "$version": 4,
        "modelProviders": {"openai": models},
        "model": {"name": "m", "baseUrl": urls[-1]},
    }
    return {".qwen/settings.json": settings | {"security": {"auth": {"selectedType": "openai"}}}}


def pi_at(provider, model):
    own = {"api": "openai-completions", "apiKey": "own", "baseUrl": provider}
    return {".pi/agent/models.json": {"providers": {"own": own | {"models": [{"id": "m"} | model]}}}}


ANTHROPIC_KEY, OPENAI_KEY = {"ANTHROPIC_API_KEY": "sk-ant-made-up"}, {"OPENAI_API_KEY": "sk-proj-made-up"}
GEMINI_KEY, DEEPSEEK_KEY = {"GEMINI_API_KEY": "AIzaMadeUp"}, {"DEEPSEEK_API_KEY": "made-up"}
OPENROUTER_KEY = {"OPENROUTER_API_KEY": "made-up"}
IN_SHELL = "in the environment is not in a file"
OAUTH = {"type": "oauth", "access": "made-up", "refresh": "r", "expires": 4 * 10**12}
CLAUDE_PLAN = {"accessToken": "sk-ant-oat01-made-up", "expiresAt": 4 * 10**12, "scopes": ["user:inference"]}
CODEX_KEY = {".codex/auth.json": {"auth_mode": "apikey", "OPENAI_API_KEY": "sk-proj-made-up"}}
CODEX_OWN = (
    f'model_provider = "own"\n\n[model_providers.own]\nname = "own"\nbase_url = "{A}"\nenv_key = "OWN_KEY"\n'
)
SONNET, OWN_KEY = "claude-sonnet-4-5", {"OWN_KEY": "made-up"}
QWEN = OPENAI_KEY | {"OPENAI_MODEL": "m"}
AIDER = "aider --model openai/m"

SETUPS = {
    "claude with a key": Setup("claude", ANTHROPIC, ANTHROPIC_KEY),
    "claude on a plan": Setup(
        "claude", ANTHROPIC, {}, {".claude/.credentials.json": {"claudeAiOauth": CLAUDE_PLAN}}
    ),
    "claude by a variable": Setup("claude", B, ANTHROPIC_KEY | {"ANTHROPIC_BASE_URL": B}, connect=IN_SHELL),
    "claude's settings over a variable": Setup(
        "claude",
        f"{DEEPSEEK}/anthropic",
        ANTHROPIC_KEY | {"ANTHROPIC_BASE_URL": B},
        {".claude/settings.json": claude_at(f"{DEEPSEEK}/anthropic")},
    ),
    "claude's state file": Setup("claude", B, ANTHROPIC_KEY, {".claude.json": claude_at(B)}),
    "claude's project": Setup(
        "claude", B, ANTHROPIC_KEY, {"project/src/.claude/settings.json": claude_at(B)}, connect=None
    ),
    "claude below a project": Setup(
        "claude", ANTHROPIC, ANTHROPIC_KEY, {"project/.claude/settings.json": claude_at(B)}
    ),
    "claude below local settings": Setup(
        "claude", B, ANTHROPIC_KEY, {"project/.claude/settings.local.json": claude_at(B)}, connect=None
    ),
    "claude's flag": Setup(
        "claude --settings ../own.json",
        B,
        {},
        {"project/own.json": {"env": claude_at(B)["env"] | ANTHROPIC_KEY}},
        connect=None,
    ),
    "claude with comments": Setup(
        "claude", None, ANTHROPIC_KEY, {".claude/settings.json": "// mine\n{}"}, "ignores it", "ignores it"
    ),
    "claude on bedrock": Setup(
        "claude", None, {"CLAUDE_CODE_USE_BEDROCK": "1"}, {}, "cloud's own", "cloud's own"
    ),
    "claude with a profile": Setup(
        "claude",
        None,
        {},
        {".config/anthropic/configs/default.json": {"base_url": B}},
        "base_url in",
        "base_url in",
    ),
    "codex with a key": Setup("codex", OPENAI, {"OPENAI_BASE_URL": A}, CODEX_KEY),
    "codex on a plan": Setup("codex", CHATGPT, OPENAI_KEY, chatgpt("plus")),
    "codex in a workspace": Setup("codex", None, {}, chatgpt("enterprise"), "no fixed host", "no fixed host"),
    "codex signed out": Setup("codex", None, OPENAI_KEY, {}, "codex login", "codex login"),
    "codex with a keyring": Setup(
        "codex",
        None,
        {},
        {".codex/config.toml": 'cli_auth_credentials_store = "keyring"'},
        "unknown",
        "unknown",
    ),
    "codex's own provider": Setup("codex", A, OWN_KEY, {".codex/config.toml": CODEX_OWN}),
    "codex's profile": Setup(
        "codex -p work", A, OWN_KEY, CODEX_KEY | {".codex/work.config.toml": CODEX_OWN}, connect=None
    ),
    "codex's flag": Setup(f"codex -c openai_base_url={A}", A, {}, CODEX_KEY, "command line overrides", None),
    "opencode on anthropic": Setup(
        f"opencode -m anthropic/{SONNET}", f"{ANTHROPIC}/v1", ANTHROPIC_KEY, later="ANTHROPIC_BASE_URL"
    ),
    "opencode on openai": Setup(
        "opencode -m openai/gpt-4o",
        OPENAI,
        {},
        {".local/share/opencode/auth.json": {"openai": {"type": "api", "key": "sk-proj-made-up"}}},
        later="OPENAI_BASE_URL",
    ),
    "opencode on google": Setup(
        "opencode -m google/gemini-2.5-flash",
        f"{GOOGLE}/v1beta",
        {"GOOGLE_GENERATIVE_AI_API_KEY": "AIzaMadeUp"},
    ),
    "opencode on deepseek": Setup("opencode", DEEPSEEK, DEEPSEEK_KEY),
    "opencode on openrouter": Setup("opencode -m openrouter/openai/gpt-4o", OPENROUTER, OPENROUTER_KEY),
    "opencode by a variable": Setup(
        f"opencode -m anthropic/{SONNET}", A, ANTHROPIC_KEY | {"ANTHROPIC_BASE_URL": A}, connect=IN_SHELL
    ),
    "opencode's settings": Setup(
        f"opencode -m anthropic/{SONNET}",
        A,
        ANTHROPIC_KEY | {"ANTHROPIC_BASE_URL": B},
        {
            ".config/opencode/opencode.json": opencode_at(B),
            ".config/opencode/opencode.jsonc": f"// not {A}\n{json.dumps(opencode_at(A))}",
        },
    ),
    "opencode's project": Setup(
        f"opencode -m anthropic/{SONNET}",
        A,
        ANTHROPIC_KEY | {"OWN_URL": A},
        {"project/opencode.json": opencode_at("{env:OWN_URL}")},
        connect=None,
    ),
    "opencode on a plan": Setup(
        "opencode",
        None,
        {},
        {".local/share/opencode/auth.json": {"openai": OAUTH}},
        "subscription",
        "subscription",
    ),
    "gemini with a key": Setup("gemini", GOOGLE, GEMINI_KEY, gemini_by("gemini-api-key")),
    "gemini with only a key": Setup("gemini", GOOGLE, {}, {".env": "GEMINI_API_KEY=AIzaMadeUp"}, run="/auth"),
    "gemini's project": Setup(
        "gemini",
        B,
        GEMINI_KEY,
        gemini_by("gemini-api-key") | {"project/.env": f"GOOGLE_GEMINI_BASE_URL={B}"},
        connect=None,
    ),
    "gemini on a plan": Setup(
        "gemini", None, {}, gemini_by("oauth-personal"), "oauth-personal", "oauth-personal"
    ),
    "qwen by a variable": Setup("qwen", DASHSCOPE, QWEN | {"OPENAI_BASE_URL": DASHSCOPE}, connect=IN_SHELL),
    "qwen's .env": Setup("qwen", A, QWEN, {".qwen/.env": f"export OPENAI_BASE_URL='{A}'"}),
    "qwen's project": Setup(
        "qwen",
        B,
        QWEN,
        {".qwen/.env": f"OPENAI_BASE_URL={A}", "project/src/.env": f"OPENAI_BASE_URL={B}"},
        connect=None,
    ),
    "qwen's models": Setup("qwen", DASHSCOPE, OWN_KEY, qwen_at(A, DASHSCOPE), run="connect qwen"),
    "pi on anthropic": Setup(
        f"pi --model anthropic/{SONNET}", ANTHROPIC, ANTHROPIC_KEY | {"ANTHROPIC_BASE_URL": B}
    ),
    "pi on openai": Setup("pi --model openai/gpt-4o", OPENAI, OPENAI_KEY),
    "pi on google": Setup("pi --model google/gemini-2.5-flash", f"{GOOGLE}/v1beta", GEMINI_KEY),
    "pi on deepseek": Setup("pi", DEEPSEEK, DEEPSEEK_KEY),
    "pi on openrouter": Setup(
        "pi --model openrouter/anthropic/claude-sonnet-4.5", OPENROUTER, OPENROUTER_KEY
    ),
    "pi's own provider": Setup("pi --model own/m", A, {}, pi_at(A, {})),
    "pi's own model": Setup("pi --model own/m", B, {}, pi_at(A, {"baseUrl": B}), run="connect pi"),
    "pi on a plan": Setup(
        "pi", None, {}, {".pi/agent/auth.json": {"openai": OAUTH}}, "subscription", "subscription"
    ),
    "aider on openai": Setup(AIDER, OPENAI, OPENAI_KEY),
    "aider on anthropic": Setup("aider --model sonnet --anthropic-api-key sk-ant-made-up", ANTHROPIC),
    "aider on deepseek": Setup("aider --model deepseek --api-key deepseek=made-up", f"{DEEPSEEK}/beta"),
    "aider on openrouter": Setup(
        "aider --model openrouter/openai/gpt-4o",
        OPENROUTER,
        {},
        {"project/.env": "OPENROUTER_API_KEY=made-up"},
    ),
    "aider on gemini": Setup("aider --model gemini/gemini-2.5-flash", f"{GOOGLE}/v1beta", GEMINI_KEY),
    "aider on ollama": Setup("aider --model ollama_chat/m", "http://127.0.0.1:11434", connect=None),
    "aider's flag": Setup(f"{AIDER} --openai-api-base {A}", A, OPENAI_KEY, connect=None),
    "aider's flag, shortened": Setup(f"{AIDER} --openai-api-b={A}", A, OPENAI_KEY, connect=None),
    "aider by a variable": Setup(AIDER, A, OPENAI_KEY | {"OPENAI_API_BASE": A}, connect=None),
    "aider's .env over a variable": Setup(
        AIDER,
        A,
        OPENAI_KEY | {"OPENAI_API_BASE": B},
        {"project/.env": "HOST=a.example\nOPENAI_API_BASE=https://${HOST}/v1"},
        connect=None,
    ),
    "aider's named .env": Setup(
        f"{AIDER} --env-file own",
        A,
        {},
        {"project/src/own": f"OPENAI_API_BASE={A}\nOPENAI_API_KEY=own"},
        connect=None,
    ),
    "aider's settings": Setup(
        AIDER, A, OPENAI_KEY, {".aider.conf.yml": f"# mine\nopenai-api-base: {A} # a\n"}
    ),
    "aider's set-env": Setup(
        AIDER, A, OPENAI_KEY, {".aider.conf.yml": f"set-env:\n  - OPENAI_API_BASE={A}\n"}, run="set-env"
    ),
    "llm": Setup("llm -m gpt-4o", OPENAI, OPENAI_KEY, connect="the clients are"),
    "llm by a variable": Setup(
        "llm -m gpt-4o", A, OPENAI_KEY | {"OPENAI_BASE_URL": A}, connect="the clients are"
    ),
}
