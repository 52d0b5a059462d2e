import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.world import need

expect.set_options(timeout=15_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need("chromium", "chromium"))


@pytest.fixture
def page(browser, world):
    """A tab in another zone than the workspace's.

    Any error in its console fails the test, as does a request to anyone but the daemon.
    """
    permissions = ["clipboard-read", "clipboard-write"]
    context = browser.new_context(locale="en-US", timezone_id="Asia/Tokyo", permissions=permissions)
    page, faults, address = context.new_page(), [], world.url()

    def on_console(message):
        is_expected = page.may_lose_requests and "net::ERR_" in message.text  # the browser logs each
        if message.type == "error" and not is_expected:
            faults.append(message.text)

    def write(text):
        page.box.fill(text)
        page.box.press("Enter")

    def stop_daemon():
        page.may_lose_requests = True
        world.stop()

    page.on("console", on_console)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url.startswith(address) or faults.append(request.url))
    page.may_lose_requests, page.write, page.stop_daemon = False, write, stop_daemon
    page.box, page.said = page.get_by_label("Message", exact=True), page.locator("article .body")
    page.open = lambda place="": page.goto(address + place)
    page.choose = lambda chat: page.locator("#chats").get_by_text(chat, exact=True).click()
    yield page
    context.close()
    assert faults == []
