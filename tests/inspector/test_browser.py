"""The inspector's page, in headless Chromium."""

import os
import re
import shutil
import threading
from contextlib import ExitStack
from datetime import timedelta
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from langgraph_amem import Status, Step, serve_inspector, user_namespace
from langgraph_amem.inspector.timeline import PAGE_SIZE
from langgraph_amem.model import clock
from langgraph_amem.model.record import Descriptors, Edit, Job, Link, Rejection, Support
from tests.support.evolvers import evolver
from tests.support.fakes import WordEmbeddings
from tests.support.inspecting import MAY, NS, rewrite
from tests.support.lessons import learned, teacher

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
AL = user_namespace("al@example.com")
MARKUP = "<img src=/pixel onerror=window.ran=1><script>window.ran=1</script>"
# Cytoscape keeps its instance on the container.
GRAPH = "document.getElementById('graph')._cyreg.cy"

pytestmark = pytest.mark.skipif(
    not CHROMIUM and os.environ.get("CI") != "true", reason="there is no chromium on PATH"
)
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    assert CHROMIUM, "CI must run the browser tests. Put chromium on PATH."
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
        yield browser
        browser.close()


@pytest.fixture
def look_at(browser):
    """Opens a store's page. No test may see a script error, or a request to another origin."""
    origins, requests, errors = [], [], []
    with ExitStack() as cleanup:

        def open_page(store, width=1440, **view):
            origins.append(cleanup.enter_context(serve_inspector(store)).url)
            page = cleanup.enter_context(browser.new_page(viewport={"width": width, "height": 900}))
            page.on("request", lambda request: requests.append(request.url))
            page.on("pageerror", errors.append)
            page.on("console", lambda said: said.type == "error" and errors.append(said.text))
            page.goto(f"{origins[-1]}#{urlencode(view, doseq=True)}")
            return page

        yield open_page
    assert [error for error in errors if "403 (Forbidden)" not in str(error)] == []
    assert [url for url in requests if not url.startswith(tuple(origins))] == []


@pytest.fixture
def quiet_store(open_store):
    """A store with no worker, so that its notes stay as the test writes them."""
    return open_store(embeddings=WordEmbeddings(), worker=False)


def in_graph(page, selector, field="key"):
    return page.evaluate(f"{GRAPH}.$({selector!r}).map((each) => each.data({field!r}))")


def wait_for_graph(page, caption):
    expect(page.locator("#graph-caption")).to_contain_text(caption)


def test_markup_is_shown_as_text_everywhere(open_store, look_at):
    model = evolver(lambda shown: {"context": MARKUP, "tags": ["<b>tag</b>"]})
    store, namespace = open_store(llm=model), user_namespace(MARKUP)
    fields = dict.fromkeys(("key", "reply", "speaker", "thread_id"), MARKUP)
    steps = [Step(MARKUP, MARKUP, MARKUP)]
    store.remember(namespace, MARKUP, steps=steps, metadata={MARKUP: MARKUP}, **fields)
    store.feedback(namespace, MARKUP, "failed", comment=MARKUP)
    store.pin(namespace, MARKUP)
    store.flush()
    page = look_at(store)
    page.fill("#query", MARKUP)
    wait_for_graph(page, "How the query reaches 1 note")
    page.click("#user")
    for place in ("#user bdi", "#users bdi", "#notes .excerpt", "#hits .excerpt", ".said"):
        expect(page.locator(place)).to_have_text(MARKUP)
    expect(page.locator(".prose ins")).to_have_text(MARKUP)
    assert in_graph(page, ".note", "label")[0].startswith("<img src=/pixel")
    assert page.locator("body script, main img, dialog img").count() == 0
    assert page.evaluate("window.ran") is None


def test_the_query_shows_the_exact_block_and_lights_its_notes(store, look_at):
    store.remember(AL, "My hives are in Bergen", kind="fact", key="old")
    store.remember(AL, "They moved to Oslo", kind="fact", key="new", supersedes=["old"])
    for text in ("My hives swarmed in May", "I painted my hives blue", "I play the tuba"):
        store.remember(AL, text)
    store.flush()
    page, query, blocks = look_at(store), "Are my hives in Bergen?", set()
    page.fill("#query", query)
    too_small = (store.recall(AL, query, max_tokens=500).tokens - 1) // 10 * 10
    for budget in (500, too_small):
        recall = store.recall(AL, query, max_tokens=budget)
        page.fill("#budget", str(budget))
        expect(page.locator("#tokens")).to_have_text(f"{recall.tokens} of {budget} tokens")
        assert page.text_content("#block") == recall.text
        keys = sorted(hit.note.key for hit in recall.hits)
        assert sorted(in_graph(page, ".recalled")) == keys
        lit = page.evaluate(f"{GRAPH}.$('.lit').targets().map((node) => node.data('key'))")
        assert set(keys) <= set(lit)
        blocks.add(recall.text)
    assert len(blocks) == 2
    page.fill("#budget", "0")
    expect(page.locator("#no-block")).to_be_visible()
    assert in_graph(page, ".lit") == []
    page.fill("#query", "")
    expect(page.locator("#recall")).to_be_hidden()


def test_the_address_is_the_view_and_back_and_forward_walk_through_it(quiet_store, look_at):
    for key, text in (("old", "My router is slow"), ("new", "I moved the router"), ("x", "Hens")):
        quiet_store.remember(AL, text, key=key)
    cause = rewrite(quiet_store, "new")
    revised = Edit("revised", clock.now(), 4, cause, Descriptors(context="It stood in a cupboard"))
    rewrite(quiet_store, "old", edits=(Edit("indexed", 0, 1, None, Descriptors()), revised))
    page = look_at(quiet_store, ns=NS, key="old")  # The last release wrote addresses like this.
    said, rows = page.locator(".said"), page.locator("#notes .row")
    expect(page.locator(".gap")).to_contain_text("Revisions 2 to 3 are no longer kept")
    page.locator("#search").press_sequentially("router")
    page.fill("#query", "slow router")
    page.fill("#budget-number", "6,000")
    page.click(".cite")
    page.reload()
    expect(said).to_have_text("I moved the router")
    expect(page.locator("#notes mark")).to_have_text(["router", "router"])
    expect(page.locator("#query")).to_have_value("slow router")
    expect(page.locator("#tokens")).to_contain_text("of 6,000 tokens")
    page.go_back()
    expect(said).to_have_text("My router is slow")
    page.go_back()
    expect(page.locator("#tokens")).to_contain_text("of 1,500 tokens")
    page.go_back()
    expect(page.locator("#recall")).to_be_hidden()
    page.go_back()
    expect(rows).to_have_count(3)
    page.go_forward()
    expect(rows).to_have_count(2)

    # Another inspector, on another port, stands in for the site that holds a link.
    address, other = page.url, look_at(quiet_store)
    other.evaluate("(address) => location.assign(address)", address)
    expect(other.get_by_text("This request came from another site")).to_be_visible()
    other.get_by_role("link", name="Open the inspector").click()
    expect(other.locator(".said")).to_have_text("My router is slow")
    expect(other.locator("#search")).to_have_value("router")


def test_a_long_timeline_keeps_its_place_and_lists_every_failed_job(quiet_store, look_at):
    total, failed = 2 * PAGE_SIZE + 20, PAGE_SIZE + 5
    for n in range(total):
        quiet_store.remember(AL, f"Parcel {n:03}", key=f"k{n}", at=MAY + timedelta(days=n))
    for n in range(failed):
        rewrite(quiet_store, f"k{n}", job=Job("failed", clock.now(), error=f"Error {n}"))
    page = look_at(quiet_store)
    rows, far = page.locator("#notes .row"), page.locator("#notes [data-key=k30]")
    expect(rows).to_have_count(PAGE_SIZE)
    rows.last.scroll_into_view_if_needed()
    far.focus()
    top = far.bounding_box()["y"]
    quiet_store.remember(AL, "Parcel, just now")
    rewrite(quiet_store, "k30", pinned=True)
    page.keyboard.press("r")
    expect(far).to_contain_text("pinned")
    expect(far).to_be_focused()
    assert far.bounding_box()["y"] == pytest.approx(top, abs=2)
    page.reload()
    expect(far).to_be_in_viewport()
    expect(far).to_contain_text("work failed")

    page.fill("#date", (MAY + timedelta(days=100)).date().isoformat())
    expect(page.locator("#notes [data-key=k100]")).to_be_in_viewport()
    expect(page.locator("#notes [tabindex='0']")).to_have_attribute("data-key", "k100")
    page.fill("#date", "2020-01-01")
    expect(page.locator("#jumped")).to_contain_text("The list is at 1 May 2025")
    rows.first.scroll_into_view_if_needed()
    expect(rows).to_have_count(2 * PAGE_SIZE + 1)

    page.click("#work")
    jobs = page.locator("#jobs .row:has(.error)")
    expect(jobs.first).to_contain_text(f"Error {failed - 1}")
    expect(page.locator("#jobs p.error")).to_have_text(f"Error {failed - 1}")
    page.get_by_text("Show 5 more").click()
    expect(jobs).to_have_count(failed)
    jobs.last.click()
    expect(page.locator("#detail header")).to_contain_text("Error 0")
    page.go_back()
    expect(jobs.first).to_be_visible()


def test_one_customer_is_never_taken_for_another(quiet_store, look_at, monkeypatch):
    for user in (107, 17, 7):
        quiet_store.remember(user_namespace(user), f"My locker is L{user}X")
    page = look_at(quiet_store, ns="memories.107", q="Which is my locker?")
    expect(page.locator("#block")).to_contain_text("L107X")
    recall, release = quiet_store.recall, threading.Event()
    monkeypatch.setattr(quiet_store, "recall", lambda *a, **k: release.wait(60) and recall(*a, **k))
    page.keyboard.press("u")
    page.keyboard.type("7")
    page.keyboard.press("Enter")
    expect(page.locator("#user bdi")).to_have_text("7")
    expect(page.locator("#tokens")).to_have_text("Recalling…")
    assert "L107X" not in page.text_content("main") + str(in_graph(page, "node", "text"))
    release.set()
    expect(page.locator("#block")).to_contain_text("L7X")
    page.goto(page.url.replace("memories.7", "memories.8"))
    expect(page.get_by_text("No user “8” is in this store")).to_be_visible()
    expect(page.locator("main")).to_be_hidden()


def test_a_large_recall_is_readable_by_keyboard_and_on_a_phone(quiet_store, look_at):
    for n in range(86):
        quiet_store.remember(AL, f"My router failed in room {n} with E{n * 37}", key=f"k{n}")
    page = look_at(quiet_store, ns=NS, q="My router failed", budget=8000)
    caption, said = page.locator("#graph-caption"), page.locator(".said")
    expect(caption).to_contain_text(re.compile(r"notes \d+ to \d+ of \d\d"))
    assert page.evaluate(f"{GRAPH}.zoom()") > 0.8
    page.keyboard.press("q")
    for _ in range(5):
        page.keyboard.press("Tab")
    page.keyboard.press("End")
    last = page.locator("#hits .row").last
    expect(said).to_have_text(last.locator(".excerpt").text_content())
    assert in_graph(page, ".selected") == [last.get_attribute("data-key")]
    page.keyboard.press("Tab")
    expect(page.locator("#detail")).to_be_focused()

    page.fill("#budget-number", "200000")
    expect(page.locator("#query-notice")).to_contain_text("from 0 to 100,000")
    expect(page.locator("#recall")).to_be_hidden()
    page.fill("#budget-number", "100")
    page.fill("#query", f"{'router ' * 999}router\n" * 3)
    expect(page.locator("#query-notice")).to_contain_text("The query has 21,000 characters")
    page.fill("#query", "router " * 10_000)
    expect(page.locator("#problem")).to_contain_text("too long to send")

    phone = look_at(quiet_store, width=390)
    row = phone.locator("#notes [data-key=k60]")
    row.click()
    expect(phone.get_by_role("article").get_by_text("in room 60")).to_be_in_viewport()
    phone.get_by_text("Back to the list").click()
    expect(row).to_be_in_viewport()
    expect(row).to_be_focused()
    phone.go_back()
    expect(phone.locator(".said")).to_be_in_viewport()
    assert phone.evaluate("document.documentElement.scrollWidth") == 390


def test_facts_digests_links_rejections_and_why_a_note_is_missing(store, look_at):
    quote = "I live in Oslo, " + "by the river and near the park, " * 10
    store.remember(AL, quote, key="turn", thread_id="t")
    store.remember(AL, "The tap drips", key="digest")
    store.remember(AL, "Lives in Bergen", key="old", kind="fact")
    store.remember(AL, "Lives in Oslo", key="new", kind="fact", supersedes=["old"])
    store.flush()
    rejection = Rejection("Owns a boat", "The quote is not in the note.")
    link = Link(rewrite(store, "old"), "updates", 1)
    turn = rewrite(store, "turn", rejections=(rejection,), links=(link,))
    rewrite(
        store, "digest", kind="digest", thread_id="t", supports=(Support(turn, "", clock.now()),)
    )
    rewrite(store, "new", supports=(Support(turn, quote, clock.now()),))
    rewrite(store, "new", valid_until=clock.to_micros(MAY.replace(year=2099)))
    page = look_at(store, ns=NS, key="old", q="Do I live in Bergen?")
    expect(page.locator("#verdict")).to_contain_text(re.compile("Not recalled.*replaced"))
    page.get_by_text("Current facts").click()
    expect(page.locator("#notes .excerpt")).to_have_text(["Lives in Oslo"])
    expect(page.locator("#notes .row")).to_contain_text("until 1 May 2099")
    page.click("#notes .row")
    expect(page.locator("#verdict")).to_contain_text("Recalled for this query")
    assert (
        page.locator("q").evaluate("(q) => q.scrollWidth <= q.clientWidth && q.textContent")
        == quote
    )
    page.click("q")
    expect(page.locator(".rejection span")).to_have_text([rejection.proposed, rejection.reason])
    expect(page.locator("#note [data-key=old]")).to_contain_text("is updated by this note")
    page.click("#note section:has-text('Digest of this thread') .row")
    expect(page.locator("#note h2")).to_have_text("Thread digest")
    expect(page.locator("#note")).to_be_focused()


def test_notes_can_be_picked_in_the_graph_and_together(open_store, look_at):
    store = open_store(embeddings=WordEmbeddings(), llm=evolver())
    for key, thread in (("tuba", "a"), ("bees", "b"), ("hens", "b")):
        store.remember(AL, f"About {key}", key=key, thread_id=thread)
    store.flush()
    page = look_at(store)
    wait_for_graph(page, "2 notes around")
    position = page.evaluate(f"{GRAPH}.$('[key = \"bees\"]').renderedPosition()")
    page.click("#graph", position=position)
    expect(page.locator(".said")).to_have_text("About bees")
    page.click("#notes [data-key=tuba]", modifiers=["Shift"])
    wait_for_graph(page, "3 notes around")
    assert sorted(in_graph(page, ".selected")) == ["bees", "tuba"]


def test_an_empty_store_and_then_its_pending_work(quiet_store, look_at, monkeypatch):
    page = look_at(quiet_store)
    expect(page.get_by_text("Nothing is remembered yet")).to_be_visible()
    expect(page.locator("#work")).to_contain_text("all done")
    quiet_store.remember(AL, "I keep bees")
    page.click("#work")
    expect(page.locator("#work")).to_contain_text("1 pending")
    page.click("#jobs .row")
    expect(page.locator("#detail header")).to_contain_text("work pending")
    expect(page.locator("#welcome")).to_be_hidden()
    held_up = Status(pending=1, failed=0, over_budget=True, dropped=2)
    monkeypatch.setattr(quiet_store, "status", lambda: held_up)
    page.click("#work")
    expect(page.locator("#work .badge")).to_have_text(["1 pending", "over budget", "2 lost"])
    expect(page.locator("#jobs .notice").first).to_contain_text("budget of tokens is used up")


def test_the_timeline_follows_the_selection_from_anywhere(quiet_store, look_at):
    for n in range(2 * PAGE_SIZE + 20):
        text = "My kiln cracked" if n == 3 else f"Parcel {n:03}"
        quiet_store.remember(AL, text, key=f"k{n}", at=MAY + timedelta(days=n))
    page = look_at(quiet_store, ns=NS, q="My kiln cracked")

    def is_at(key):
        expect(page.locator(f"#notes [data-key={key}][aria-current]")).to_be_in_viewport(ratio=0.9)

    page.click("#notes [data-key=k118]")
    page.click("#hits [data-key=k3]")
    is_at("k3")
    page.go_back()
    is_at("k118")
    page.click("#notes [data-key=k80]")  # The list is scrolled away from k118 before the click.
    page.go_back()
    is_at("k118")
    page.goto(page.url.replace("k118", "k60"))
    is_at("k60")
    page.fill("#search", "Parcel 007")
    page.click("#notes [data-key=k7]:has(mark)")
    page.fill("#search", "")
    expect(page.locator("#notes mark")).to_have_count(0)
    is_at("k7")
    page.fill("#search", "Parcel 11")
    expect(page.locator("#notes mark").first).to_be_visible()
    page.click("#hits [data-key=k3]")
    page.get_by_text("Show it among all notes").click()
    is_at("k3")
    expect(page.locator("#jumped")).to_be_hidden()


def test_rejected_proposals_are_counted_from_the_store_and_listed(quiet_store, look_at):
    for key in "abc":
        quiet_store.remember(AL, f"Note {key}", key=key)
    quiet_store.remember(user_namespace("0"), "Hens")
    reason = "The quote is not in the note."
    rewrite(
        quiet_store, "a", rejections=(Rejection("Owns a boat", reason), Rejection("Rich", reason))
    )
    page = look_at(quiet_store, work="open")
    expect(page.locator("#jobs")).to_contain_text("notes hold 2 proposals")
    page.click("#jobs .row.user")
    expect(page.locator("#notes .excerpt")).to_have_text(["Note a"])
    expect(page.locator("#notes .rejection")).to_have_text(
        [f"Owns a boat{reason}", f"Rich{reason}"]
    )


def test_the_query_pane_admits_an_outage_and_agrees_with_the_verdict(open_store, look_at):
    embeddings = WordEmbeddings()
    store = open_store(embeddings=embeddings, worker=False)
    store.remember(AL, "Hens lay eggs", key="hens")
    page = look_at(store, ns=NS, q="My kiln cracked", budget=1500)
    expect(page.locator("#tokens")).to_contain_text("of 1,500 tokens")
    store.remember(AL, "My kiln cracked badly", key="kiln")
    page.goto(f"{page.url}&key=kiln")
    expect(page.locator("#verdict")).to_contain_text("Recalled for this query")
    expect(page.locator("#block")).to_contain_text("cracked badly")
    expect(page.locator("#query-notice")).to_be_hidden()

    embeddings.embed_query = lambda text: 1 / 0
    page.fill("#query", "Which oven broke?")
    expect(page.locator("#query-notice")).to_contain_text(re.compile("embedder is down.*failed"))
    expect(page.locator("#no-block")).not_to_contain_text("Nothing is relevant")


def test_a_lesson_leads_to_the_tickets_that_it_came_from(open_store, look_at):
    store = open_store(embeddings=WordEmbeddings(), llm=teacher())
    learned(store, AL, "case 1", at=MAY)
    learned(store, user_namespace("bo"), "case 2", replaced=True)
    page = look_at(store, ns="lessons", kind="lesson")
    expect(page.locator(".said")).to_contain_text("Worked: replace_router")
    tickets = page.locator(".ticket")
    expect(tickets.locator(".found")).to_have_text(
        ["bo, thread case 2", "al@example.com, thread case 1"]
    )
    expect(tickets.last).to_contain_text(re.compile("corrected.*Worked: update_firmware"))
    tickets.last.click()
    expect(page.locator("#user bdi")).to_have_text("al@example.com")
    expect(page.locator(".said")).to_have_text("My router shows E-417")
