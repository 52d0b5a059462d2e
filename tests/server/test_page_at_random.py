"""Takes random actions in the page, and after each compares it with the database."""

import random

import pytest
from playwright.sync_api import expect

from tests.support.provider import Pause, refuse
from tests.support.replies import say
from tests.support.world import until

CHATS = ("a", "b", "c")


class User:
    """Acts, and remembers what the page must not lose."""

    def __init__(self, world, page):
        self.world, self.page, self.chat, self.count = world, page, CHATS[0], 0
        self.drafts = dict.fromkeys(CHATS, "")
        self.sent = {chat: [] for chat in CHATS}
        self.streaming = {}  # by chat: the reply that the provider holds back

    def type(self):
        self.count += 1
        self.drafts[self.chat] += f"word{self.count}."
        self.page.box.fill(self.drafts[self.chat])

    def send(self, answer=None):
        self.type()
        if answer and self.chat not in self.streaming:
            self.world.provider.will(answer)
            self.streaming |= {self.chat: answer} if isinstance(answer, Pause) else {}
        self.page.box.press("Enter")
        self.sent[self.chat].append(self.drafts[self.chat])
        self.drafts[self.chat] = ""

    def send_slowly(self):
        self.send(Pause(say("half", " and the rest"), after="half"))

    def send_and_fail(self):
        self.send(refuse(401, "a wrong key"))

    def send_and_reload(self):
        with self.page.expect_request("**/-/submit"):
            self.send()
        until(lambda: self.sent[self.chat][-1] in self.world.said() + self.waiting())
        self.reload()

    def finish(self):
        if held := self.streaming.pop(self.chat, None):
            held.resume.set()

    def stop(self):
        self.page.keyboard.press("Escape")
        self.streaming.pop(self.chat, None)

    def retry(self):
        if (button := self.page.get_by_role("button", name="Retry")).count():
            with self.page.expect_response("**/-/retry"):
                button.click()

    def switch(self):
        self.chat = CHATS[(CHATS.index(self.chat) + 1) % len(CHATS)]
        self.page.open(f"#chat={self.chat}")

    def reload(self):
        self.page.reload()

    def delete(self):
        if self.sent[self.chat] and self.chat not in self.streaming:
            self.world.cli("chats", "delete", self.chat, "--yes")
            self.sent[self.chat] = []

    def restart(self):
        self.page.stop_daemon()
        self.world.start()
        self.streaming.clear()

    def waiting(self):
        return self.world.column("SELECT text FROM reminders WHERE chat = ? ORDER BY id", self.chat)

    def stored(self, role="%"):
        query = "SELECT content FROM history WHERE chat = ? AND role LIKE ? ORDER BY id"
        return self.world.column(query, self.chat, role)

    def shows(self, stored):
        """Whether the page has all of these messages, or their end and a way to the rest."""
        shown = [text.strip() for text in self.page.locator("#messages .body").all_text_contents()]
        return shown == (stored[-len(shown) :] if self.page.locator("#earlier").is_visible() else stored)

    def check(self):
        page, is_streaming = self.page, self.chat in self.streaming
        until(lambda: self.stored("user") + self.waiting() == self.sent[self.chat])
        running = (
            "SELECT name FROM calls JOIN chats ON chats.id = chat_id WHERE outcome = 'running' ORDER BY 1"
        )
        until(lambda: self.world.column(running) == sorted(self.streaming) and not self.world.provider.script)
        expect(page.get_by_role("button", name="Stop")).to_have_count(int(is_streaming))
        expect(page.locator("h1")).to_have_text(self.chat)
        until(lambda: self.shows(self.stored()))
        expect(page.locator("#live .body")).to_have_text(["half", *self.waiting()] if is_streaming else [])
        is_unfinished = bool(self.stored()) and self.stored()[-1] in ("half", self.sent[self.chat][-1])
        expect(page.get_by_role("button", name="Retry")).to_have_count(
            int(is_unfinished and not is_streaming)
        )
        expect(page.box).to_have_value(self.drafts[self.chat])
        listed = self.world.column("SELECT name FROM chats ORDER BY active_at DESC, id DESC")
        expect(page.locator("#chats a:not(:has(time:text('draft'))) b")).to_have_text(listed)
        expect(page.get_by_role("alert")).to_have_count(0)


ACTIONS = {
    User.type: 2, User.send: 3, User.send_slowly: 3, User.send_and_fail: 1,
    User.send_and_reload: 1, User.finish: 2, User.stop: 2, User.retry: 2, User.switch: 4,
    User.reload: 2, User.delete: 1, User.restart: 1,
}  # fmt: skip


@pytest.mark.parametrize("seed", range(2))
def test_the_page_agrees_with_the_database_after_every_action(world, page, scale, monkeypatch, seed):
    monkeypatch.setattr("clawmini.server.daemon.GRACE_SECONDS", 0.2)
    user = User(world, page)
    page.open(f"#chat={user.chat}")
    for action in random.Random(seed).choices(list(ACTIONS), list(ACTIONS.values()), k=scale(50, 250)):
        print(action.__name__, user.chat)
        world.later(minutes=1)
        action(user)
        user.check()
