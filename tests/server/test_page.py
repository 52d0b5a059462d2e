import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.client import Client, system
from tests.support.provider import Pause, refuse
from tests.support.replies import say
from tests.support.world import need

expect.set_options(timeout=15_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need("chromium", "chromium"))


@pytest.fixture
def page(browser, world):
    """Fails a test in which a script failed, or the page asked anyone but the daemon for anything."""
    context = browser.new_context(locale="en-US", permissions=["notifications"])
    page, faults, address = context.new_page(), [], world.url()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url.startswith(address) or faults.append(request.url))
    page.open = lambda: page.goto(world.cli("web").stdout.strip())
    yield page
    context.close()
    assert faults == []


def test_writing_streams_the_reply_without_its_parroted_stamp(world, page):
    slow = world.provider.will(
        Pause(say("[2026-03-30 09:07 EDT] co", "balt paint", " is **blue**"), after="balt")
    )
    page.open()
    expect(page.get_by_role("heading", name="default")).to_be_visible()
    page.get_by_label("Message").fill("A colour?")
    page.keyboard.press("Enter")
    expect(page.locator("article.assistant .body")).to_have_text("cobalt paint")
    slow.resume.set()
    expect(page.locator("article.assistant strong")).to_have_text("blue")
    expect(page.locator("article .body")).to_have_text(["A colour?", "cobalt paint is blue"])
    assert "EDT" not in page.inner_text("body")


def test_stop_and_errors(world, page):
    slow = world.provider.will(Pause(say("half", "more"), after="half"), refuse(404, "no such model"))
    page.open()
    expect(page.get_by_role("heading", name="default")).to_be_visible()
    page.get_by_label("Message").fill("one")
    page.keyboard.press("Enter")
    expect(page.locator("article.assistant .body")).to_have_text("half")
    page.get_by_role("button", name="Stop").click()
    assert slow.hung_up.wait(10)
    expect(page.get_by_text("cut short")).to_be_visible()
    page.get_by_label("Message").fill("two")
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".error")).to_contain_text("no such model")


def test_days_folded_tools_what_the_model_saw_and_the_chart(world, page):
    world.provider.will(say(calls=[("current_time", {})]))
    world.send("Monday's")
    world.later(days=1)
    world.send("Tuesday's")
    world.configure(timestampPrefix=False)  # the past is shown as it was sent
    page.open()
    expect(page.locator(".day")).to_have_text(["Monday, March 30, 2026", "Tuesday, March 31, 2026"])
    expect(page.get_by_text("Tool: current_time")).to_be_visible()
    expect(page.locator("details pre").last).to_be_hidden()
    page.get_by_role("switch").last.press("Space")
    expect(page.locator(".seen mark")).to_have_text(["[2026-03-30 09:07 EDT] ", "[2026-03-31 09:07 EDT] "])
    page.get_by_role("button", name="Tokens").click()
    expect(page.get_by_role("img", name="4 cached, 6 not")).to_have_count(3)


def test_a_clients_chat_arrives_live_and_shows_its_prompt_only_as_the_model_saw_it(world, page):
    page.open()
    expect(page.get_by_text("No chats yet")).to_be_visible()
    client = Client(world)
    client.history = [system("<env>\n  Today's date: Monday\n</env>")]
    client.say("Fix it")
    page.get_by_role("link", name="client/fix-it").click()
    expect(page.get_by_label("Message")).to_be_hidden()
    client.say("Again")
    expect(page.locator("article .body")).to_have_text(["Fix it", "reply 1", "Again", "reply 2"])
    page.get_by_role("switch").first.click()
    expect(page.locator(".seen dd")).to_have_text(
        ["<env> </env>", "[2026-03-30 09:07 EDT] Fix it <system-reminder>Today is Monday.</system-reminder>"]
    )


def test_search_by_keyboard_leads_to_an_old_message_at_phone_width(world, page):
    for number in range(70):
        world.send("a needle, déjà vu" if number == 35 else f"straw {number} " + "w" * 200)
    page.set_viewport_size({"width": 360, "height": 700})
    page.open()
    expect(page.locator("article")).to_have_count(50)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.keyboard.type("/deja")
    page.get_by_role("link", name="needle").press("Enter")
    expect(page.locator(".found")).to_be_in_viewport()
    page.get_by_role("button", name="Earlier messages").click()
    page.get_by_role("button", name="Later messages").click()
    expect(page.locator("article")).to_have_count(140)


def test_message_text_runs_no_script_and_loads_nothing(world, page):
    picture = f"{world.provider.url}/picture.png"
    nasty = f'<img src="{picture}" onerror="window.ran=1"><script>window.ran=1</script>'
    nasty += f"\n\n![x]({picture}) [y](javascript:ran=1)"
    world.provider.will(say(nasty, calls=[("<img src=x>", nasty)]))
    world.send(nasty)
    page.open()
    page.get_by_role("switch").last.click()
    page.get_by_label("Search all chats").fill("script")
    expect(page.locator(".hit")).to_have_count(2)
    expect(page.locator(".seen")).to_contain_text("<script>")
    assert page.locator("main img, main script, #chats img, a[href^=javascript]").count() == 0
    assert (page.evaluate("window.ran"), len(world.provider.requests)) == (None, 2)


def test_a_reminder_notifies_and_a_quiet_heartbeat_is_folded_away(world, page):
    page.add_init_script(
        "window.raised = [];"
        "Notification = class { static permission = 'granted'; constructor(_, o) { raised.push(o.body) } }"
    )
    world.configure(jobs={"beat": {"cron": "@yearly", "message": "Anything?"}})
    page.open()
    expect(page.get_by_text("No chats yet")).to_be_visible()
    slow = world.provider.will(Pause(say("HEARTBEAT_OK")), say("HEARTBEAT_OK"), say("Tea is ready."))
    running = world.open("-/run", {"job": "beat"})
    expect(page.locator("article.directive")).to_be_visible()
    slow.resume.set()
    running.getresponse().read()
    world.cli("jobs", "run", "beat")
    world.cli("remind", "now", "tea")
    expect(page.locator("article:visible .body")).to_have_text(["Reminder: tea", "Tea is ready."])
    expect(page.get_by_text("2 quiet heartbeats")).to_be_visible()
    until_raised = page.wait_for_function("() => raised.length && raised")
    assert until_raised.json_value() == ["Tea is ready."]


def test_a_settings_error_is_a_banner_and_both_themes_apply(world, page):
    page.open()
    world.configure(timezone="Mars/Base")
    expect(page.get_by_role("alert")).to_contain_text('unknown zone "Mars/Base"')
    expect(page.locator("body")).to_have_css("background-color", "rgb(253, 252, 250)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(26, 25, 24)")
    page.get_by_role("button", name="Theme").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(253, 252, 250)")
