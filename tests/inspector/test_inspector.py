"""The inspector's server, over HTTP."""

import http.client
import json
import socket
from datetime import datetime, timedelta, timezone
from urllib.parse import urlencode, urlsplit

import pytest

from langgraph_amem import AMemError, Hit, Recall, Step, serve_inspector, user_namespace
from langgraph_amem.inspector.api import ROUTES
from langgraph_amem.inspector.timeline import PAGE_SIZE
from langgraph_amem.model import clock
from langgraph_amem.model.record import Descriptors, Edit, Link, Ref
from langgraph_amem.provenance.revisions import MAX_REVISIONS, with_edit
from langgraph_amem.storage.backend import Where
from langgraph_amem.store.amem_store import ExistingStore, internals_of
from langgraph_amem.store.options import Location, Options
from tests.support.evolvers import evolver, fact_finder
from tests.support.failures import fail_at
from tests.support.fakes import WordEmbeddings
from tests.support.inspecting import AL, MAY, NS, rewrite


class Visitor:
    def __init__(self, inspector):
        self.port = urlsplit(inspector.url).port

    def send(self, target, method="GET", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.request(method, target, headers=headers)
        with connection.getresponse() as response:
            return response.status, response.headers, response.read()

    def get(self, route, **params):
        query = urlencode({"ns": NS, **params}, doseq=True)
        status, _, body = self.send(f"/api/{route}?{query}")
        assert status == 200, body
        return json.loads(body)

    def keys(self, **params):
        return [note["key"] for note in self.get("timeline", **params)["notes"]]


@pytest.fixture
def visit():
    inspectors = []

    def start(store):
        inspectors.append(serve_inspector(store))
        return Visitor(inspectors[-1])

    yield start
    for inspector in inspectors:
        inspector.close()


@pytest.fixture
def store(open_store):
    return open_store(embeddings=WordEmbeddings())


@pytest.fixture
def visitor(store, visit):
    return visit(store)


def test_it_listens_on_loopback_until_closed_and_leaves_the_store_open(store):
    with serve_inspector(store) as inspector:
        port = Visitor(inspector).port
        assert inspector.url == f"http://127.0.0.1:{port}/"
        assert inspector._server.socket.getsockname() == ("127.0.0.1", port)
        assert b"<title>Memory inspector</title>" in Visitor(inspector).send("/")[2]
    inspector.close()
    with serve_inspector(store, port=port) as again:
        assert Visitor(again).get("users") == {"users": [], "total": 0, "meant": None}


def test_a_busy_port_is_named(store):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(AMemError, match=f"127.0.0.1:{port}.*Choose another port"):
            serve_inspector(store, port=port)


def test_bad_arguments_are_refused(store):
    for port in (-1, 65_536, "80", True):
        with pytest.raises(ValueError, match="port must be a whole number"):
            serve_inspector(store, port=port)
    with pytest.raises(TypeError, match="needs an AMemStore, not str"):
        serve_inspector("./memory")


def test_only_its_own_page_may_ask(visitor):
    own = f"127.0.0.1:{visitor.port}"
    allowed = [
        {"Host": "localhost:9000"},
        {"Origin": f"http://{own}", "Sec-Fetch-Site": "same-origin"},
        {"Sec-Fetch-Site": "none"},
    ]
    refused = [
        {"Host": f"rebound.example:{visitor.port}"},
        {"Host": "localhost.rebound.example"},
        {"Host": "localhost:1@rebound.example"},
        {"Host": ""},
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ]
    for target in ("/", "/api/users"):
        assert [visitor.send(target, **each)[0] for each in allowed] == [200] * len(allowed)
        assert [visitor.send(target, **each)[0] for each in refused] == [403] * len(refused)


def test_a_browser_is_refused_with_a_page_that_holds_no_notes_and_no_markup(store, visitor):
    store.remember(AL, "I keep bees")
    link = {"Accept": "text/html,*/*", "Sec-Fetch-Site": "cross-site"}
    for target in ("/", f"/api/timeline?ns={NS}"):
        status, headers, body = visitor.send(target, **link)
        assert (status, headers.get_content_type()) == (403, "text/html")
        assert b"came from another site" in body
        assert b"bees" not in body
    assert b"&lt;b&gt;" in visitor.send("/api/timeline?ns=a&kind=<b>", Accept="text/html")[2]


def test_it_answers_only_get_and_head(visitor):
    for method in ("POST", "PUT", "PATCH", "DELETE", "OPTIONS"):
        status, headers, _ = visitor.send("/api/users", method)
        assert (status, headers["Allow"]) == (405, "GET, HEAD")
    status, headers, body = visitor.send("/", "HEAD")
    assert (status, body) == (200, b"")
    assert int(headers["Content-Length"]) == len(visitor.send("/")[2])


def test_every_answer_is_locked_down(visitor):
    for target in ("/", "/app.js", "/api/users", "/api/note", "/missing"):
        headers = visitor.send(target)[1]
        assert headers["Cache-Control"] == "no-store"
        assert headers["X-Content-Type-Options"] == "nosniff"
        assert headers["Content-Security-Policy"].startswith("default-src 'none'; ")
        assert "unsafe" not in headers["Content-Security-Policy"]
        assert "Access-Control-Allow-Origin" not in headers


def test_only_the_page_s_own_files_are_served(visitor):
    for target in ("/../server.py", "/%2e%2e/server.py", "/vendor/../../api.py", "/vendor"):
        assert visitor.send(target)[0] == 404


def test_bad_parameters_are_explained(visitor):
    expected = {
        "timeline": "The parameter ns is missing.",
        "timeline?ns=a..b": "Invalid namespace label ''",
        "timeline?ns=a&ns=b": "Give the parameter ns only once.",
        "timeline?ns=%ff": "in UTF-8",
        "timeline?ns=a&kind=item": "episode, fact, digest, lesson, current, failed, rejected;",
        "timeline?ns=a&date=2025-02-30": "date must be a day such as",
        "timeline?ns=a&after=7": "after must be the cursor of a listed note",
        "graph?ns=a": "The parameter key is missing.",
        "recall?ns=a&q=x&budget=-1": "budget must be a whole number from 0 to 100,000",
        "recall?ns=a&q=x&budget=100001": "budget must be",
        f"recall?ns=a&q=x&budget={'9' * 5000}": "budget must be",
    }
    for target, message in expected.items():
        status, _, body = visitor.send(f"/api/{target}")
        assert status == 400
        assert message in json.loads(body)["error"]


def test_a_closed_store_is_reported(store, visitor):
    store.close()
    status, _, body = visitor.send("/api/users")
    assert status == 503
    assert b"The store is closed" in body


def test_looking_changes_nothing_and_logs_nothing(store, visitor, capfd):
    store.remember(AL, "I keep bees", key="bees", ttl=60)
    store.flush()
    records = store._engine.records
    before = list(records.points(Where()))
    for route in ROUTES:
        visitor.get(route.removeprefix("/api/"), key="bees", q="bees", budget=200)
    assert list(records.points(Where())) == before
    assert capfd.readouterr() == ("", "")


def test_users_have_their_own_ids_and_other_namespaces_follow(store, visitor):
    for namespace in (AL, AL, user_namespace("100~2E*"), ("acme", "memories"), ("memories", " ")):
        store.remember(namespace, "I keep bees")
    store.put(("settings",), "theme", {"dark": True})
    found = [(u["name"], u["is_user"], u["notes"]) for u in visitor.get("users")["users"]]
    assert found == [
        ("100~2E*", True, 1),
        ("al@example.com", True, 2),
        ("acme / memories", False, 1),
        ("memories /  ", False, 1),
    ]
    assert [user["ns"] for user in visitor.get("users", q="Example.COM")["users"]] == [NS]


def test_enter_never_opens_a_user_whose_id_is_only_similar(store, visitor):
    for user in (107, 17, 7, 70, 531, "Ann", "ann", "anna", "José"):
        store.remember(user_namespace(user), "I keep bees")
    assert [user["name"] for user in visitor.get("users", q="7")["users"]] == [
        "7",
        "70",
        "17",
        "107",
    ]
    sure = {"7": "7", " 17 ": "17", "ann": "ann", "Ann": "Ann", "ANNA": "anna", "jos": "José"}
    for typed, user in sure.items():
        assert visitor.get("users", q=typed)["meant"] == f"memories.{user}"
    for typed in ("1", "53", "31", "ANN", "an", "nobody"):
        assert visitor.get("users", q=typed)["meant"] is None


def test_pages_neither_skip_nor_repeat_among_ties_and_new_notes(open_store, visit):
    store = open_store(embeddings=WordEmbeddings(), worker=False)
    total = 2 * PAGE_SIZE + 20
    for n in range(total):
        store.remember(AL, f"note {n}", key=str(n), at=MAY + timedelta(days=n // 110))
    visitor, seen, after = visit(store), [], ""
    while after is not None:
        page = visitor.get("timeline", after=after)
        seen.append(page["notes"])
        after = page["next"]
        store.remember(AL, "written meanwhile")
    notes = [note for page in seen for note in page]
    assert list(map(len, seen)) == [PAGE_SIZE, PAGE_SIZE, 20]
    assert sorted(int(note["key"]) for note in notes) == list(range(total))
    assert [note["at"] for note in notes] == sorted((note["at"] for note in notes), reverse=True)


def test_paging_back_from_any_note_gives_the_same_order(open_store, visit):
    store = open_store(embeddings=WordEmbeddings(), worker=False)
    for n in range(2 * PAGE_SIZE + 10):
        store.remember(AL, f"note {n}", key=str(n), at=MAY + timedelta(days=n // 70))
    visitor, forwards, after = visit(store), [], ""
    while after is not None:
        page = visitor.get("timeline", after=after)
        forwards, after = forwards + page["notes"], page["next"]
    page = visitor.get("timeline", key=forwards[-1]["key"])
    backwards = page["notes"]
    while page["previous"]:
        page = visitor.get("timeline", before=page["previous"])
        backwards = page["notes"] + backwards
    assert backwards == forwards


def test_a_date_leads_to_that_day_in_each_note_s_own_zone(store, visitor):
    honolulu, auckland = (timezone(timedelta(hours=hours)) for hours in (-10, 12))
    store.remember(AL, "Aloha", key="3rd", at=datetime(2025, 5, 3, 23, tzinfo=honolulu))
    store.remember(AL, "Kia ora", key="6th", at=datetime(2025, 5, 6, 1, tzinfo=auckland))
    store.remember(AL, "Hei", key="1st", at=MAY)
    store.remember(AL, "Mahalo", key="7th", at=datetime(2025, 5, 7, 23, tzinfo=honolulu))
    store.remember(AL, "Mōrena", key="8th", at=datetime(2025, 5, 8, 6, tzinfo=auckland))  # Earlier.
    days = {"2025-05-03": "3rd", "2025-05-05": "3rd", "2025-05-06": "6th", "2025-05-02": "1st"}
    days |= {"2025-05-07": "7th", "2025-05-08": "8th"}
    for day, key in {**days, "0001-01-01": "1st", "9999-12-31": "7th"}.items():
        assert visitor.get("timeline", date=day)["anchor"] == key


def test_search_ignores_accents_and_punctuation_styles_and_says_where_it_matched(store, visitor):
    def found(q):
        [note] = visitor.get("timeline", q=q)["notes"]
        return [(field, pieces[1::2]) for field, pieces in note["matches"]]

    text = f"I don\u2019t like the Straße café. {'Filler. ' * 500}Wi\u2011Fi in Tromsø, cre\u0300me"
    store.remember(AL, text, key="k", reply="It's in Łódź", metadata={"ticket": 4815})
    assert found("don't CAFE strasse") == [("Text", ["don\u2019t", "Straße", "café"])]
    assert found("wi-fi tromso crème") == [("Text", ["Wi\u2011Fi", "Tromsø", "cre\u0300me"])]
    assert found("it\u2019s lodz like") == [("Text", ["like"]), ("Reply", ["It's", "Łódź"])]
    assert found("4815") == [("ticket", ["4815"])]
    [[_, pieces]] = visitor.get("timeline", q="like tromso")["notes"][0]["matches"]
    assert len("".join(pieces)) < 200


def test_search_finds_phrases_and_metadata_of_several_words(store, visitor):
    metadata = {"company": "Acme Corp", "deal": {"owners": ["Zoë Ray"], "id": "4815-b"}}
    store.remember(AL, "The blue\nkiln isn't 27\" wide", key="a", metadata=metadata, at=MAY)
    store.remember(AL, "The kiln is blue", key="b", thread_id="case 42")
    for q in ("Acme Corp", '"acme corp"', "acme kiln", "zoe ray", '27"', "isn't"):
        assert visitor.keys(q=q) == ["a"], q
    for q in ('"blue kiln"', "\u201cblue  kiln\u201d", "«blue kiln»", "'blue kiln'", '"blue ki'):
        assert visitor.keys(q=q) == ["a"], q
    assert visitor.keys(q="blue kiln") == visitor.keys(q='""') == ["b", "a"]
    assert visitor.keys(q="case 42") == ["b"]
    assert [visitor.keys(q=q) for q in ('"corp acme"', "acm", "4815")] == [[]] * 3
    [note] = visitor.get("timeline", q='"blue kiln" "acme corp"')["notes"]
    assert [pieces[1::2] for _, pieces in note["matches"]] == [["blue\nkiln"], ["Acme Corp"]]


def test_the_wrong_embedder_is_answered_with_the_flag(open_store, visit, tmp_path):
    with open_store(tmp_path, embeddings=WordEmbeddings()) as store:
        store.remember(AL, "I keep bees")
    with ExistingStore(Location(path=tmp_path), Options(worker=False)) as store:
        status, _, body = visit(store).send(f"/api/recall?ns={NS}&q=bees&budget=100")
    assert status == 503
    assert b"WordEmbeddings. Start the inspector with --embeddings FILE.py:NAME" in body


def test_search_needs_every_word_and_stays_in_the_namespace(open_at, visit):
    store = open_at(embeddings=WordEmbeddings())
    steps = [Step("track", "{}", "order 48213")]
    store.remember(AL, "Where is my Straße sign?", key="sign", thread_id="t-1", at=MAY, steps=steps)
    store.remember(AL, "Where is the shop?", key="shop", reply="In Oslo.")
    store.remember(AL, "I like signs", key="likes", kind="fact")
    store.remember((*AL, "work"), "Where is my sign?")
    visitor = visit(store)
    assert visitor.keys(q="where") == ["shop", "sign"]
    assert visitor.keys(q="oslo WHERE") == ["shop"]
    assert [visitor.keys(q=q) for q in ("STRASSE", "48213", "t-1")] == [["sign"]] * 3
    assert visitor.keys(q="sign", kind="fact") == ["likes"]
    assert visitor.keys(q="giraffe") == []


def test_expired_notes_and_plain_items_are_not_shown(open_store, visit):
    store = open_store(embeddings=WordEmbeddings(), worker=False)
    store.remember(AL, "I keep bees", key="kept")
    store.put(("settings",), "theme", {"dark": True})
    store.remember(AL, "My code is 1234", key="gone", ttl=0)
    visitor = visit(store)
    assert visitor.keys() == ["kept"]
    assert visitor.get("user")["counts"] == {"episode": 1, "fact": 0, "digest": 0, "lesson": 0}
    assert visitor.send(f"/api/note?{urlencode({'ns': NS, 'key': 'gone'})}")[0] == 404
    assert visitor.send("/api/note?ns=settings&key=theme")[0] == 404


def test_a_note_comes_with_its_source(store, visitor):
    metadata = {"message_id": "m-1", "order": 2**70}
    steps = [Step("refund", '{"id": 7}', "too late", failed=True)]
    store.remember(AL, "Refund it", key="k", thread_id="t", at=MAY, metadata=metadata, steps=steps)
    store.feedback(AL, "k", "failed", comment="Past 30 days")
    note = visitor.get("note", key="k")
    assert (note["thread_id"], note["at"]) == ("t", "2025-05-01T09:00:00+00:00")
    assert note["metadata"] == [["message_id", "m-1"], ["order", str(2**70)]]
    assert note["steps"] == [
        {"tool": "refund", "arguments": '{"id": 7}', "result": "too late", "failed": True}
    ]
    assert (note["outcome"], note["comment"]) == ("failed", "Past 30 days")


def test_revisions_are_differences(open_store, visit):
    def propose(shown):
        if not shown["older_notes"]:
            return {"context": "A leak from the gasket", "tags": ["repair", "part"]}
        older = shown["older_notes"][0]["id"]
        revised = {"id": older, "context": "A leak from the valve", "tags": ["scale", "repair"]}
        return {"revisions": [revised]}

    store = open_store(embeddings=WordEmbeddings(), llm=evolver(propose))
    for key, text in (("leak", "The machine leaks"), ("fix", "The machine had scale")):
        store.remember(AL, text, key=key)
        store.flush()
    last = visit(store).get("note", key="leak")["revisions"][-1]
    assert (last["change"], last["caused_by"]) == ("revised", "fix")
    assert last["context"] == [
        ["kept", "A leak from the"],
        ["removed", "gasket"],
        ["added", "valve"],
    ]
    assert last["tags"] == [["kept", "repair"], ["removed", "part"], ["added", "scale"]]


def test_a_revision_is_credited_only_with_its_own_changes(open_store, visit):
    store = open_store(embeddings=WordEmbeddings(), worker=False)
    store.remember(AL, "I keep bees", key="k")
    note, total = internals_of(store).reader.get(AL, "k"), MAX_REVISIONS + 3
    for n in range(1, total + 1):
        descriptors = Descriptors(tags=tuple(f"t{each}" for each in range(1, n + 1)))
        edit = Edit("revised", clock.now(), cause=Ref(str(n), str(n)), descriptors=descriptors)
        note = with_edit(note, edit)
    rewrite(store, "k", edits=note.edits, job=None)
    store.rollback(AL, "k", revision=total - 2)
    shown = visit(store).get("note", key="k")["revisions"]
    added = {r["number"]: [tag for how, tag in r["tags"] if how != "kept"] for r in shown}
    assert added == {1: ["t1"], 5: [], **{n: [f"t{n}"] for n in range(6, total + 1)}}
    assert [(r["number"], r["dropped_before"]) for r in shown if not r["is_difference"]] == [(5, 3)]


def test_both_ends_of_a_link_give_one_edge_of_its_kind(open_store, visit):
    store = open_store(embeddings=WordEmbeddings(), worker=False)
    for key in "abcd":
        store.remember(AL, f"note {key}", key=key)
    kinds = {"a": ("updates", "updated_by"), "b": ("continued_by", "continues"), "c": ("same",) * 2}
    middle, links = rewrite(store, "d"), []
    for key, (outward, inward) in kinds.items():
        links.append(Link(rewrite(store, key, links=(Link(middle, inward, 1),)), outward, 1))
    rewrite(store, "d", links=tuple(links))
    edges = [tuple(edge.values()) for edge in visit(store).get("graph", key="d")["edges"]]
    assert sorted(edges) == [("b", "d", "continues"), ("c", "d", "same"), ("d", "a", "updates")]


def test_the_graph_joins_turns_facts_and_corrections(open_store, visit):
    rules = [(f"I live in {city}", f"I live in {city}.", "home") for city in ("Bergen", "Oslo")]
    store = open_store(embeddings=WordEmbeddings(), llm=fact_finder(*rules))
    for key, text in (("then", "I live in Bergen"), ("now", "I live in Oslo")):
        store.remember(AL, text, key=key, thread_id="t")
        store.flush()
    [old], [new] = store.get_note(AL, "then").facts, store.get_note(AL, "now").facts
    visitor = visit(store)
    edges = [tuple(edge.values()) for edge in visitor.get("graph", key=new)["edges"]]
    assert sorted(edge for edge in edges if edge[2] != "similar") == sorted(
        [
            ("then", "now", "thread"),
            ("then", old, "source"),
            ("now", new, "source"),
            (old, new, "superseded"),
        ]
    )
    fact = visitor.get("note", key=new)
    assert fact["replaces"] == [old]
    assert fact["sources"] == [{"key": "now", "quote": "I live in Oslo"}]
    assert visitor.get("graph", key="missing") == {"nodes": [], "edges": [], "omitted": 0}


def test_recall_gives_the_exact_block(open_store, visit):
    store = open_store()
    for text in ("I keep bees on the roof", "My bees swarmed in May", "My bees made ten jars"):
        store.remember(AL, text)
    store.flush()
    visitor = visit(store)
    for budget in (0, 45, 500):
        expected = store.recall(AL, "How are my bees?", max_tokens=budget)
        shown = visitor.get("recall", q="How are my bees?", budget=budget)
        assert (shown["text"], shown["tokens"]) == (expected.text, expected.tokens)
        assert [hit["key"] for hit in shown["hits"]] == [hit.note.key for hit in expected.hits]
    assert "swarmed" in shown["text"]


def test_a_path_runs_through_hits_and_notes_outside_the_block(store, visitor, monkeypatch):
    vias = {"b": "a", "c": "b", "x": "y", "y": "x"}
    notes = {key: store.remember(AL, f"note {key}", key=key) for key in ("a", *vias)}
    hits = [Hit(note=notes[key], score=1, reason="linked", via=via) for key, via in vias.items()]
    monkeypatch.setattr(store, "recall", lambda *_, **__: Recall(hits=tuple(hits)))
    shown = visitor.get("recall", q="note", budget=100)
    assert ["".join(hit["path"]) for hit in shown["hits"]] == ["ab", "abc", "yx", "xy"]
    assert {node["key"] for node in shown["graph"]["nodes"]} == notes.keys()


def test_pending_and_failed_work_is_listed(open_store, visit, tmp_path, quick_retries):
    def propose(shown):
        raise RuntimeError("over quota")

    options = {"path": tmp_path / "memory", "embeddings": WordEmbeddings()}
    with open_store(**options, llm=evolver(propose)) as store:
        store.remember(AL, "I keep bees", key="bees")
        assert store.flush(30)
    store = open_store(**options, worker=False)
    store.remember(AL, "I keep hens", key="hens")
    work = visit(store).get("work")
    [pending], [failed] = work["jobs"]["pending"], work["jobs"]["failed"]
    assert (work["status"]["pending"], work["status"]["failed"]) == (1, 1)
    assert (pending["note"]["key"], pending["stage"]) == ("hens", "index")
    assert (failed["note"]["key"], failed["owner"]["name"]) == ("bees", "al@example.com")
    assert "over quota" in failed["error"]


def test_an_unfinished_move_is_listed_under_its_target(open_store, visit):
    store = open_store(embeddings=WordEmbeddings(), worker=False)
    store.remember(user_namespace("visitor"), "I keep hens")
    with fail_at(store, 3, for_good=True), pytest.raises(AMemError):
        store.move(user_namespace("visitor"), AL)
    [job] = visit(store).get("work")["jobs"]["pending"]
    assert (job["is_move"], job["stage"], job["owner"]["name"]) == (
        True,
        "moving",
        "al@example.com",
    )
