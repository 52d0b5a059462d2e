import re

import pytest
from playwright.sync_api import expect

from tests.support.client import Client, assistant, system, text, user
from tests.support.provider import Pause, refuse
from tests.support.replies import say
from tests.support.world import APIS, until

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
PHONE = {"width": 360, "height": 700}


def test_writing_streams_the_reply_without_its_parroted_stamp(world, page):
    slow = world.provider.will(
        Pause(say("[2026-03-30 09:07 EDT] co", "balt paint", " is **blue**"), after="balt")
    )
    page.open()
    expect(page.get_by_role("heading", name="default")).to_be_visible()
    page.box.fill("A colour?")
    page.keyboard.press("Enter")
    expect(page.locator(".streaming .body")).to_have_text("cobalt paint")
    slow.resume.set()
    expect(page.locator("article.assistant strong")).to_have_text("blue")
    expect(page.said).to_have_text(["A colour?", "cobalt paint is blue"])
    assert "EDT" not in page.inner_text("body")


def test_stop_and_errors(world, page):
    slow = world.provider.will(Pause(say("half", "more"), after="half"), refuse(404, "no such model"))
    page.open()
    expect(page.get_by_role("heading", name="default")).to_be_visible()
    page.box.fill("one")
    page.keyboard.press("Enter")
    expect(page.locator("article.assistant .body")).to_have_text("half")
    page.get_by_role("button", name="Stop").click()
    assert slow.hung_up.wait(10)
    expect(page.get_by_text("cut short")).to_be_visible()
    page.box.fill("two")
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".error.ending")).to_contain_text("no such model")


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
    expect(page.get_by_role("link", name="4 cached, 6 not")).to_have_count(3)


def test_a_clients_chat_arrives_live_and_shows_its_prompt_only_as_the_model_saw_it(world, page):
    page.open()
    expect(page.get_by_text("clawmini connect claude")).to_be_visible()
    client = Client(world)
    client.history = [system("<env>\n  Today's date: Monday\n</env>")]
    client.say("Fix it")
    page.get_by_role("link", name="client/fix-it").click()
    expect(page.box).to_be_hidden()
    client.say("Again")
    expect(page.said).to_have_text(["Fix it", "reply 1", "Again", "reply 2"])
    page.get_by_role("switch").first.click()
    expect(page.locator(".seen dd > div")).to_have_text(
        ["<env> </env>", "[2026-03-30 09:07 EDT] Fix it <system-reminder>Today is Monday.</system-reminder>"]
    )


def test_search_by_keyboard_leads_to_an_old_message_at_phone_width(world, page):
    for number in range(70):
        world.send("a needle, déjà vu" if number == 35 else f"straw {number} " + "w" * 200)
    page.set_viewport_size(PHONE)
    page.open()
    expect(page.locator("article")).to_have_count(50)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.keyboard.type("/deja")
    page.get_by_role("link", name="needle").press("Enter")
    expect(page.locator(".found")).to_be_in_viewport()
    page.go_back()
    page.reload()
    expect(page.get_by_label("Search all chats")).to_have_value("deja")
    expect(page.locator(".hit mark")).to_have_text("déjà")
    page.locator(".hit").click()
    page.get_by_role("button", name="Earlier messages").click()
    expect(page.locator("article")).to_have_count(96)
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


def test_a_reminder_shows_without_a_second_notification_and_a_quiet_heartbeat_is_folded(world, page):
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
    expect(page.locator("#chats")).to_contain_text("Tea is ready.")
    assert page.evaluate("raised") == []  # the daemon tells the desktop


def test_a_settings_error_is_a_banner_and_both_themes_apply(world, page):
    page.open()
    world.configure(timezone="Mars/Base")
    expect(page.get_by_role("alert")).to_contain_text('unknown zone "Mars/Base"')
    expect(page.locator("body")).to_have_css("background-color", "rgb(253, 252, 250)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(26, 25, 24)")
    page.get_by_role("button", name="Theme").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(253, 252, 250)")


# It shows what is stored


def test_a_deleted_chat_goes_from_the_view_and_the_hits(world, page):
    world.send("a secret", chat="a")
    page.open("#chat=a&q=secret")
    expect(page.locator(".hit")).to_have_count(1)
    expect(page.said).to_have_count(2)
    world.cli("chats", "delete", "a", "-y")
    expect(page.locator(".hit, article")).to_have_count(0)
    world.send("afresh", chat="a")
    expect(page.said).to_have_text(["afresh", "reply 2"])


def test_a_branch_is_shown_with_a_way_to_the_others(world, page, api):
    client = Client(world, api)
    client.say("one")
    client.say("two")
    page.open()
    expect(page.said).to_have_count(4)
    del client.history[2:]
    client.say("two, edited")
    expect(page.said).to_have_text(["one", "reply 1", "two, edited", "reply 3"])
    page.get_by_label("Earlier version").click()
    page.reload()
    expect(page.said).to_have_text(["one", "reply 1", "two", "reply 2"])
    expect(page.get_by_text("version 1 of 2")).to_be_visible()
    page.get_by_role("link", name="Go to the current one").click()
    expect(page.said.last).to_have_text("reply 3")


@pytest.mark.parametrize("status", [400, 401])
def test_a_failure_outlasts_a_restart_and_retry_sends_the_message_once(world, page, api, status):
    world.provider.will(refuse(status, "invalid request"))
    world.configure(model=f"{api}/m").send("hello")
    world.restart()
    page.open()
    expect(page.locator(".ending")).to_contain_text(f"{api} answered {status}: invalid request")
    world.later(hours=1)
    page.get_by_role("button", name="Retry").dblclick()
    expect(page.said).to_have_text(["hello", "reply 2"])
    expect(page.locator(".ending")).to_have_count(0)
    assert (world.said(), world.provider.last.texts) == (["hello"], ["[2026-03-30 09:07 EDT] hello"])


def test_failures_of_clients_and_jobs_and_those_that_made_no_call_are_shown(world, page):
    world.provider.will(refuse(401, "a wrong key"), refuse(404, "no such model"))
    Client(world).post([user("theirs")])
    world.configure(jobs={"beat": {"cron": "@yearly", "message": "Anything?", "chat": "beat"}})
    # The job counts as running while the scheduler, which is on the real clock, checks whether it is owed.
    until(lambda: b"running already" not in world.http("-/run", {"job": "beat"}).body)
    world.send("keyless", chat="own", model="anthropic/claude")
    reasons = {"client/theirs": "a wrong key", "beat": "no such model", "own": "ANTHROPIC_API_KEY"}
    page.open()
    for chat, reason in reasons.items():
        page.choose(chat)
        expect(page.locator(".ending")).to_contain_text(reason)
        expect(page.get_by_role("button", name="Retry")).to_have_count(int("/" not in chat))


def test_a_chat_that_is_opened_while_the_daemon_is_down_comes_with_the_daemon(world, page):
    world.send("in a", chat="a")
    world.send("in b", chat="b")
    page.open()
    expect(page.said.first).to_have_text("in b")
    expect(page.locator("#chats a")).to_have_count(2)
    page.stop_daemon()
    page.choose("a")
    expect(page.said).to_have_count(0)
    page.write("in a")  # the older message with these words must not pass for this one
    expect(page.locator("#problem")).to_have_text("The daemon does not answer. Start it with: clawmini up")
    expect(page.box).to_have_value("in a")
    world.start()
    expect(page.said).to_have_text(["in a", "reply 1"])
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.box).to_have_value("in a")


DATA_URL = f"data:image/png;base64,{PNG}"
TOOLS = {"tools": [{"name": "weigh_the_cat"}]}
# For each format: a path, a request with an image, and the word for a reply that ran out of tokens.
WITH_IMAGE = {
    "openai-chat": (
        "chat/completions",
        {"messages": [user([{"type": "image_url", "image_url": {"url": DATA_URL}}, text("Look")])]},
        "length",
    ),
    "openai-responses": (
        "responses",
        {"input": [user([{"type": "input_image", "image_url": DATA_URL}, text("Look", type="input_text")])]},
        "max_output_tokens",
    ),
    "claude": (
        "messages",
        {"messages": [user([{"type": "image", "source": {"type": "base64", "data": PNG}}, text("Look")])]},
        "max_tokens",
    ),
    "gemini": (
        "v1beta/models/m:generateContent",
        {"contents": [{"role": "user", "parts": [{"inlineData": {"data": PNG}}, {"text": "Look"}]}]},
        "MAX_TOKENS",
    ),
    "ollama": ("api/chat", {"messages": [user("Look") | {"images": [PNG]}]}, "length"),
}


@pytest.mark.parametrize("name", WITH_IMAGE)
def test_images_thinking_tools_and_the_token_limit_in_each_format(world, page, name):
    path, body, stop = WITH_IMAGE[name]
    world.provider.will(say("A cat, and", signature="c2lnbmVkIGJ5IHRoZSBtb2RlbA==", stop=stop))
    assert (
        world.http(f"{name if name in APIS else APIS[0]}/{path}", {"model": "m"} | body | TOOLS).status == 200
    )
    page.open()
    expect(page.said).to_have_text(["Look", "A cat, and"])
    expect(page.get_by_alt_text("Attached image")).to_have_js_property("naturalWidth", 1)
    expect(page.get_by_text("limit of tokens")).to_be_visible()
    if not name.startswith("openai"):  # the mock's replies in those hold no thinking that can be read
        page.get_by_text("Thinking", exact=True).click()
        expect(page.locator("article details[open] pre")).not_to_be_empty()
    page.get_by_role("switch").click()
    page.get_by_text("Definitions").click()
    expect(page.get_by_text("weigh_the_cat")).to_be_visible()
    assert page.locator(".seen pre").last.text_content() in world.provider.last.body.decode()


@pytest.mark.parametrize("is_new", [True, False])
def test_a_result_that_shares_a_message_with_text_is_shown_once(world, page, is_new):
    client = Client(world, "claude")
    call = {"type": "tool_use", "id": "toolu_0123456789", "name": "weigh", "input": {}}
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": "four kilograms"}
    client.history = [user("Weigh it"), assistant([call]), user([result, text("And hurry")])]
    client.history += [] if is_new else [assistant("Done"), user("Thanks")]
    client.say()
    page.open("#q=kilograms")
    expect(page.get_by_text("Result: four kilograms")).to_have_count(1)
    expect(page.locator(".hit")).to_have_count(1)


def test_the_chart_has_all_requests_their_cost_and_the_reason_for_a_miss(world, page):
    client = Client(world, model="gpt-5")
    client.say("first")
    client.history.insert(0, system("New."))
    world.provider.will(refuse(500, "busy"))
    client.post([*client.history, user("second")])
    for words in ("second", *map(str, range(63))):
        client.say(words)
    world.send("own")
    page.open("#chat=client/first&chart=chat")
    chart = page.locator("#chart")
    expect(chart).to_contain_text("66 requests, 40% cached, $0.0025 at list prices")
    expect(chart).to_contain_text("Requests 6 to 65 of 65")
    page.get_by_role("button", name="Earlier requests").click()
    expect(chart.get_by_role("listitem")).to_contain_text("Cache miss: the system prompt changed, 6 tokens")
    chart.locator(".bar.miss").click()
    expect(page.locator(".found .body")).to_have_text("reply 3")
    expect(page.locator(".found")).to_be_in_viewport()
    page.get_by_role("link", name="Listed chats").click()
    expect(chart).to_contain_text("67 requests")
    page.get_by_label("Client").select_option("clawmini")
    expect(chart).to_contain_text("1 request, 40% cached, no known price")
    expect(page.locator("#chats b")).to_have_text(["default"])
    world.sql("UPDATE chats SET project = '/src/shop' WHERE client IS NOT NULL")
    page.get_by_label("Client").select_option("")
    page.get_by_label("Project").select_option("/src/shop")
    expect(page.locator("#chats b")).to_have_text(["client/first"])


def test_times_are_the_workspaces_and_old_ones_have_a_year(world, page):
    for time in ("2025-12-31 23:30", "2026-03-29 23:30", "2026-03-30 09:07"):
        world.at(time).send("hi", chat=time[:10])
    page.open("#chart=all")
    expect(page.locator("#chats time")).to_have_text(["09:07", "Mar 29", "Dec 31, 2025"])
    expect(page.locator(".bar").first).to_have_accessible_name(re.compile("^Mar 29, 23:30"))


# It keeps what is typed


def test_a_draft_waits_in_its_chat(world, page):
    world.send("hi", chat="a")
    world.send("hi", chat="b")
    page.open("#chat=a")
    page.box.fill("for a")
    page.choose("b")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="New chat").click()
    page.keyboard.type("for a new one")
    page.choose("a")
    page.reload()
    expect(page.box).to_have_value("for a")
    page.get_by_role("link", name="draft").click()
    expect(page.box).to_have_value("for a new one")
    assert world.said() == ["hi", "hi"]


def test_a_draft_that_the_browser_has_no_room_for_is_kept_and_sent_whole(world, page):
    world.send("hi", chat="a")
    page.open("#chat=a")
    page.box.fill("short")
    page.evaluate("localStorage.filler = 'x'.repeat(5 * 2 ** 20 - 100)")
    page.box.fill(long := "long " * 100)
    world.send("meanwhile", chat="a")
    expect(page.said).to_have_count(4)
    expect(page.box).to_have_value(long)
    with page.expect_event("dialog") as leaving:
        page.evaluate("setTimeout(() => location.reload())")
    leaving.value.dismiss()
    page.box.press("Enter")
    expect(page.said).to_have_count(6)
    expect(page.box).to_have_value("")
    assert world.said()[-1] == long


@pytest.mark.parametrize("arrives", [True, False])
def test_a_second_tab_cannot_send_a_draft_that_is_on_its_way(world, page, arrives):
    delay = """
        const plain = fetch;
        fetch = (address, options) => address !== "-/submit" ? plain(address, options)
            : new Promise((resume) => (window.release = resume)).then(() => plain(address, options));
        undefined
    """
    world.send("hi")
    page.open("#chat=default")
    (other := page.context.new_page()).goto(page.url)
    other.evaluate(delay)
    other.locator("#text").fill("once")
    expect(page.box).to_have_value("once")
    other.locator("#text").press("Enter")
    expect(page.box).to_have_value("")
    page.write(" and more")
    if arrives:
        other.evaluate("release()")
        expect(page.said).to_have_count(4)
        expect(other.locator("#text")).to_have_value(" and more")
    else:
        other.close()
        expect(page.box).to_have_value("once and more")
    assert world.said() == ["hi", "once"][: 1 + arrives]


def test_there_is_no_box_to_lose_text_in_before_a_chat_is_open(world, page):
    held = []
    page.route("**/-/app.js", lambda route: held.append(route))
    with page.expect_request("**/-/app.js"):
        page.goto(world.url(), wait_until="commit")
    expect(page.get_by_role("button", name="New chat")).to_be_visible()
    expect(page.box).to_be_hidden()
    held[0].continue_()
    page.write("at once")
    expect(page.said).to_have_text(["at once", "reply 1"])


def test_a_merged_chat_is_shown_in_time_order_from_either_end(world, new_world, page):
    other = new_world().start()
    world.send("0")
    other.cli("import", "-", input=world.cli("export").stdout)
    for number in range(1, 40):
        (world, other)[number % 2].at(f"2026-03-30 10:{number:02}").send(str(number))
    world.cli("import", "-", input=other.cli("export").stdout)
    typed, order = page.locator("article.user .body"), list(map(str, range(40)))
    page.open("#chat=default")
    expect(typed).to_have_text(order[15:])
    page.get_by_role("button", name="Earlier messages").click()
    expect(typed).to_have_text(order)
    page.get_by_role("button", name="Start").click()
    expect(typed).to_have_text(order[:25])
    page.get_by_role("button", name="Later messages").click()
    expect(typed).to_have_text(order)


@pytest.mark.parametrize("before_any_news", [False, True])
def test_a_message_whose_answer_was_lost_does_not_stay_in_the_box(world, page, before_any_news):
    def lose_the_answer(route):
        route.fetch()
        until(lambda: world.said("assistant"))  # with no news, the page would not see a later reply
        route.abort()

    page.may_lose_requests = True
    page.route("**/-/submit", lose_the_answer)
    if before_any_news:
        page.route(re.compile("/-/news"), lambda route: None, times=1)
    page.open("#chat=default")
    page.write("once")
    expect(page.said).to_have_text(["once", "reply 1"])
    expect(page.box).to_have_value("")


def test_a_reply_goes_on_while_other_chats_are_used_and_over_a_reload(world, page, api):
    world.configure(model=f"{api}/m").send("hi", chat="b")
    slow = world.provider.will(Pause(say("**half** of it", " and the rest"), after="half"))
    page.open("#chat=a")
    page.box.fill("slowly")
    page.get_by_role("button", name="Send").dblclick()
    expect(page.locator(".streaming strong")).to_have_text("half")
    page.choose("b")
    page.write("meanwhile")
    expect(page.said.last).to_have_text("reply 3")
    page.choose("a")
    page.reload()
    expect(page.said).to_have_text(["slowly", "half of it"])
    slow.resume.set()
    expect(page.said).to_have_text(["slowly", "half of it and the rest"])


@pytest.mark.parametrize("how", ["escape", "daemon"])
def test_stopping_keeps_each_message_once_and_retry_goes_on(world, page, how):
    world.provider.will(Pause(say("half", "more"), after="half"))
    page.open()
    page.write("one")
    expect(page.locator(".streaming")).to_have_text("half")
    page.write("two")
    expect(page.get_by_text("waits its turn")).to_be_visible()
    world.tick()  # which finds the message among those that are due
    page.reload()
    expect(page.said).to_have_text(["one", "half", "two"])
    if how == "escape":
        page.get_by_role("button", name="Theme").press("Escape")
    else:
        page.stop_daemon()
        world.start()
    expect(page.locator(".ending")).to_have_text(["The reply was stopped.", "There is no reply.Retry"])
    expect(page.box).to_have_value("")
    page.get_by_role("button", name="Retry").click()
    expect(page.said).to_have_text(["one", "half", "two", "reply 2"])


def test_stop_tells_a_command_that_waits_and_retry_leaves_out_the_half_reply(world, page):
    world.provider.will(Pause(say("half", "more"), after="half"))
    page.open()
    with world.spawn("send", "from the terminal") as command:
        expect(page.locator(".streaming")).to_have_text("half")
        page.get_by_role("button", name="Stop").click()
        assert command.communicate()[1].endswith("error: the reply was stopped\n")
    page.get_by_role("button", name="Retry").click()
    expect(page.said.last).to_have_text("reply 2")
    assert world.provider.last.messages == world.provider.requests[0].messages


def test_each_tab_gets_a_new_chat_and_a_reload_stays_in_its_own(world, page):
    world.send("hi", chat="old")
    page.open()
    expect(page.get_by_role("heading", name="old")).to_be_visible()
    world.send("hi", chat="newer")
    page.reload()
    expect(page.get_by_role("heading", name="old")).to_be_visible()
    other = page.context.new_page()
    other.goto(page.url)
    for tab in (page, other):
        tab.get_by_role("button", name="New chat").click()
    assert page.inner_text("h1") != other.inner_text("h1")


def test_what_is_sent_and_what_arrives_is_in_view(world, page):
    for number in range(60):
        world.send(f"message {number}")
    page.open("#chat=default&message=3")
    expect(page.locator(".found")).to_be_in_viewport()
    page.write("from an old hit")
    expect(page.get_by_text("reply 61").last).to_be_in_viewport()
    page.box.fill("a tall draft\n" * 20)
    world.send("from elsewhere")
    expect(page.said.last).to_have_text("reply 62")
    expect(page.said.last).to_be_in_viewport()


# It finds what is there


def test_every_hit_can_be_reached_and_arrivals_move_neither_list_nor_conversation(world, page):
    for number in range(100):
        world.send(f"needle {number}")
    page.open("#q=needle")
    expect(page.locator(".hit")).to_have_count(50)
    page.locator(".hit").first.click()
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".hit").last).to_contain_text("needle 0")
    expect(page.get_by_role("button", name="Show more")).to_be_hidden()
    page.get_by_role("button", name="Start").click()
    expect(page.said.first).to_have_text("needle 0")
    page.locator(".hit").first.focus()
    page.evaluate("list.scrollTop = 2000, scroller.scrollTop = 500")
    world.send("needle 100")
    expect(page.locator(".hit").first).to_contain_text("needle 100")
    assert page.evaluate("[list.scrollTop, scroller.scrollTop]") == [2000, 500]
    page.get_by_label("Conversation").press("End")
    expect(page.said.last).to_have_text("reply 101")
    expect(page.said.last).to_be_in_viewport()


def test_a_look_at_the_list_at_phone_width_keeps_the_place_in_the_conversation(world, page):
    for number in range(20):
        world.send(f"message {number}")
    page.set_viewport_size(PHONE)
    page.open()
    expect(page.said.last).to_be_in_viewport()
    page.evaluate("scroller.scrollTop = 500")
    page.get_by_role("button", name="Chats").click()
    expect(page.box).to_be_hidden()
    world.send("meanwhile")
    expect(page.said).to_have_count(42)
    page.choose("default")
    expect(page.box).to_be_focused()
    assert page.evaluate("scroller.scrollTop") == 500


def test_a_long_paste_into_the_search_box_is_searched_for(world, page):
    world.send("語" * 2000)
    page.open()
    page.get_by_label("Search all chats").focus()
    page.keyboard.insert_text("語" * 2000)
    expect(page.locator(".hit")).to_have_count(1)


def test_a_hit_in_a_long_reply_is_marked_and_in_view(world, page):
    filler = "A line of *filler* that goes on.\n\n" * 500
    world.provider.will(say(f"{filler}At the **Café** now.\n\n{filler}"))
    world.send("hi")
    page.open("#q=cafe")
    expect(page.locator(".hit mark")).to_have_text("Café")
    page.locator(".hit").click()
    expect(page.locator(".found strong mark")).to_be_in_viewport()


def test_the_box_and_the_conversation_are_the_first_stops_of_tab(world, page):
    world.send("hi")
    for presses, target in ((1, page.box), (2, page.get_by_label("Conversation"))):
        page.goto("about:blank")
        page.open()
        expect(page.said).to_have_count(2)
        for key in [*["Tab"] * presses, "Enter"]:
            page.keyboard.press(key)
        expect(target).to_be_focused()


# It reads well


def test_links_tables_and_copying(world, page):
    reply = "See https://example.com/a, main.py and [it](a.py)\n\n| n |\n|--:|\n| 1 |\n\n```sh\nls -l\n```"
    world.provider.will(say(reply))
    world.send("hi")
    page.open()
    expect(page.locator(".body a")).to_have_text(["https://example.com/a"])
    expect(page.locator("td")).to_have_css("text-align", "right")
    for name, copied in (("Copy code", "ls -l\n"), ("Copy reply", reply)):
        page.get_by_label(name).click()
        expect(page.get_by_label(name)).to_have_text("Copied")
        assert page.evaluate("navigator.clipboard.readText()") == copied


def test_a_slow_provider_is_told_of_in_the_pages_terms(world, page, monkeypatch):
    monkeypatch.setattr("clawmini.chats.turn.SLOW_SECONDS", 0.01)
    world.provider.will(Pause(say("late")))
    page.open()
    page.write("hi")
    expect(page.locator("#live .notice")).to_have_text("still waiting for openai-chat")
