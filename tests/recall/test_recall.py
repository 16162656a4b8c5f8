"""What recall finds, and in what order."""

from datetime import UTC, datetime, timedelta

import pytest
from fastembed.rerank.cross_encoder import TextCrossEncoder
from langchain_core.documents import BaseDocumentCompressor, Document

from benchmarks.measures import token_counter
from langgraph_amem import AMemStore, Step
from langgraph_amem.testing import InstantEmbeddings
from tests.support.evolvers import fact_finder
from tests.support.servers import CountingClient

AL = ("memories", "al")
MAY = datetime(2024, 5, 15, 12, tzinfo=UTC)
BACKGROUND = [
    "My daughter starts school in September",
    "I play the trombone in a brass band",
    "The boiler was serviced in spring",
    "I prefer aisle seats on long flights",
    "We planted tomatoes along the south wall",
    "My passport expires next year",
]


def fill(store, texts=BACKGROUND, **options):
    for text in texts:
        store.remember(AL, text, **options)
    store.flush()


def found(store, query, **options):
    return [hit.note.text for hit in store.recall(AL, query, **options).hits]


def test_a_paraphrase_finds_its_note_and_no_other(open_at):
    store = open_at()
    fill(store)
    recalled = store.recall(AL, "Which musical instrument do I know?")
    assert [(hit.note.text, hit.reason) for hit in recalled.hits] == [(BACKGROUND[1], "matched")]


@pytest.mark.parametrize(
    "prompt",
    [
        "Thanks, that's great!",
        "👍",
        "",
        "What is the boiling point of ethanol?",
        "Who painted the Mona Lisa?",
        "Tell me a joke",
    ],
)
def test_small_talk_and_off_topic_prompts_get_only_standing_facts(store, prompt):
    fill(store)
    assert store.recall(AL, prompt).text == ""
    store.remember(AL, "Always answer in German", kind="fact")
    assert found(store, prompt) == ["Always answer in German"]


def test_a_question_about_the_past_gets_more_room_than_a_faint_match_alone(store):
    goods = ["flour", "sugar", "rice", "butter"]
    fill(store, [f"How do I convert {n + 2} ounces of {goods[n % 4]} to grams?" for n in range(60)])
    assert store.recall(AL, "Which units did I ask about?").tokens > 300
    assert store.recall(AL, "Which units are there?").tokens < 300


def test_an_order_is_first_among_200_like_it(store):
    numbers = [f"A-{number}" for number in range(10_200, 10_400)]
    lookalikes = ["B-10293", "A-102930", "A-1029"]
    fill(store, [f"Where is my order {n}?" for n in numbers + lookalikes], thread_id="orders")
    for query in ("A-10293", "What happened to order a-10293?", "订单A-10293在哪里"):
        assert found(store, query)[0] == "Where is my order A-10293?"


@pytest.mark.parametrize(
    ("wanted", "others"),
    [
        ("db-7.eu.example.com", ["db-7.us.example.com", "db-17.eu.example.com"]),
        ("ERR_CONN_RESET", ["ERR_CONN_REFUSED", "ERR_RESET_CONN"]),
        ("0x80070005", ["0x80070057", "0x80070002"]),
        ("503", ["502", "504"]),
    ],
)
def test_identifiers_match_exactly(store, wanted, others):
    fill(store, [f"The alert named {name}." for name in (others[0], wanted, others[1])])
    assert found(store, f"Any alert about {wanted}?")[0] == f"The alert named {wanted}."


def test_an_identifier_that_many_notes_hold_is_just_a_word(open_store):
    store = open_store(worker=False)
    for n in range(40):
        store.remember(AL, f"I deployed release {n} on node.js")
    store.remember(AL, "I fixed the login bug by clearing the session cookie")
    assert "cookie" in found(store, "How did I fix the node.js login bug?")[0]


@pytest.mark.parametrize(
    ("note", "other", "query"),
    [
        ("我的猫叫小白", "我明天要去上海开会", "我的猫叫什么"),
        ("私の猫の名前はシロです", "明日は東京で会議があります", "猫の名前は何ですか"),
        ("제 고양이는 나비라고 해요", "내일 서울에서 회의가 있어요", "고양이 이름이 뭐예요?"),
        ("Мою кошку зовут Мурка", "Завтра я лечу в Казань", "Какая у меня кошка?"),
        ("Meine Katze heißt Mieze", "Morgen fahre ich nach Köln", "Wie heißt meine Katze?"),
        ("We met at Café Zoë", "We sold the old piano", "cafe zoe"),
    ],
)
def test_other_scripts_are_found(store, note, other, query):
    fill(store, [note, other, *BACKGROUND])
    recalled = store.recall(AL, query, max_tokens=90)
    assert recalled.hits[0].note.text == note
    assert note in recalled.text
    assert token_counter()(recalled.text) <= recalled.tokens <= 90


def test_a_follow_up_recalls_by_the_recent_messages(store):
    laptops = "I shortlisted two laptops: a ThinkPad and a Framework"
    fill(store, [laptops, *BACKGROUND])
    recent = ["Which laptops was I considering?", "thanks"]
    assert laptops not in found(store, "Ok what do you recommend")[:1]
    for query in ("and the second one?", "Ok what do you recommend", "Yes, please"):
        assert found(store, query, recent=recent)[0] == laptops
    assert found(store, "When does my passport expire?", recent=recent)[0] == BACKGROUND[5]
    assert found(store, "What is the boiling point of ethanol?", recent=recent) == []


@pytest.mark.parametrize(
    ("query", "note"),
    [
        ("Have I been to Nice?", "I spent a week in Nice"),
        ("Do I have a talk today?", "My talk is on the 15th"),
        ("Is the meet today?", "The swimming meet is on the 15th"),
    ],
)
def test_a_question_made_of_pleasant_words_is_searched(store, query, note):
    fill(store, [note, *BACKGROUND])
    assert found(store, query)[0] == note


@pytest.mark.parametrize(
    ("query", "note"),
    [
        ("What should I eat in New Orleans?", "I have a severe shellfish allergy"),
        ("Find a good satay recipe for Saturday", "Peanuts put me in hospital last year"),
    ],
)
def test_a_request_gets_what_the_user_said_of_themselves(store, query, note):
    asked = [f"What is the history of {place}?" for place in ("Orleans", "Java", "Saturday")]
    fill(store, [note, *asked, *BACKGROUND], reply="I see.")
    assert note in found(store, query, max_tokens=200)


def test_a_request_in_a_language_that_the_embedder_lacks_counts_as_doubt(store):
    fill(store, ["Ich habe große Flugangst.", *BACKGROUND])
    assert "Ich habe große Flugangst." in found(store, "Wie komme ich am besten nach Lissabon?")


def test_with_the_instant_embedder_a_shared_word_is_enough(open_store):
    store = open_store(embeddings=InstantEmbeddings())
    fill(store, ["I am severely allergic to shellfish.", "My router is a Netgear R7000"])
    assert "shellfish" in found(store, "Which shellfish dishes must I avoid in Lisbon?")[0]
    assert "shellfish" in found(store, "allergic")[0]
    assert "Netgear" in found(store, "Explain how any router forwards packets")[0]


def test_a_visible_note_does_not_set_the_bar_for_the_rest(store):
    fill(store)
    question = store.remember(AL, "Which musical instrument do I know?")
    assert found(store, question.text, exclude=[question.key]) == [BACKGROUND[1]]


def test_an_answer_comes_with_the_question_that_it_leans_on(store):
    asked = store.remember(AL, "Did you ever run a marathon?", speaker="Bo", thread_id="t")
    store.remember(AL, "Yes, last Friday!", speaker="Cy", thread_id="t")
    fill(store)
    hits = {hit.note.text: hit for hit in store.recall(AL, "marathon running").hits}
    assert (hits["Yes, last Friday!"].reason, hits["Yes, last Friday!"].via) == (
        "linked",
        asked.key,
    )


def test_a_finished_turn_does_not_bring_its_unrelated_neighbours(store):
    fill(store, reply="Noted.", thread_id="t")
    assert found(store, "Which musical instrument do I know?") == [BACKGROUND[1]]


def test_a_failed_turn_brings_its_retry(store):
    failed = Step("look_up", "{}", "an id is required", failed=True)
    store.remember(AL, "I want a refund", reply="Send the id.", steps=[failed], thread_id="t")
    store.remember(AL, "It is 77123", reply="Done.", thread_id="t")
    fill(store)
    assert found(store, "Can I get a refund?") == ["I want a refund", "It is 77123"]


def test_a_named_speaker_comes_first(open_at):
    store = open_at()
    for speaker, pet in [("Ann Lee", "dog"), ("Will", "parrot"), ("Zoë", "rabbit")]:
        store.remember(AL, f"I adopted a {pet}", speaker=speaker)
    assert found(store, "Which pet did Will adopt?")[0] == "I adopted a parrot"
    assert found(store, "what is ann's pet?")[0] == "I adopted a dog"
    assert found(store, "What did Zoë and Will adopt?")[2] == "I adopted a dog"


def test_a_speakers_note_that_names_something_is_well_ahead_of_a_vague_one(store):
    fill(store, ["I went hiking in Snowdonia", "I went hiking in the hills"], speaker="Ann")
    named, vague = store.recall(AL, "Where did Ann go hiking?").hits
    assert "Snowdonia" in named.note.text
    assert vague.score < 0.7 * named.score


@pytest.mark.parametrize(
    ("when", "dish"), [("yesterday", "ramen"), ("last week", "paella"), ("in March 2024", "curry")]
)
def test_a_named_time_comes_first(store, when, dish):
    for days, cooked in [(1, "ramen"), (7, "paella"), (60, "curry"), (200, "goulash")]:
        store.remember(AL, f"I cooked {cooked} for dinner", at=MAY - timedelta(days))
    assert found(store, f"What did I cook {when}?", now=MAY)[0] == f"I cooked {dish} for dinner"


@pytest.mark.parametrize(
    "query",
    [
        "What do you know about me?",
        "Hi, do you remember me?",
        "What do you remember?",
        "What did we talk about last time?",
        "Remind me where we left off",
        "What have I told you so far?",
        "Please summarise our last conversation",
    ],
)
def test_a_question_about_the_memory_itself_gets_the_users_latest_notes(store, query):
    team = ("memories", "team")
    store.remember(team, "What we know about customers is in the CRM")
    for day, text in enumerate([*BACKGROUND, "Thanks, bye!"]):
        store.remember(AL, text, at=MAY + timedelta(days=day), thread_id=str(day))
    seen = store.remember(AL, "My bicycle has a puncture")
    store.flush()
    options = {"shared": [team], "exclude": [seen.key]}
    assert sorted(found(store, query, **options)) == sorted(BACKGROUND)
    if " we " in query or " our " in query:
        assert found(store, query, max_tokens=58, **options) == BACKGROUND[-1:]


def test_a_question_about_the_memory_that_has_a_subject_is_searched(store):
    fill(store)
    assert found(store, "What did I tell you about the boiler?")[0] == BACKGROUND[2]
    assert found(store, "What do you know about ethanol?") == []


def test_a_day_can_be_asked_for_with_no_subject(store):
    fill(store, at=MAY - timedelta(90))
    store.remember(AL, "The van needs new brakes", at=MAY - timedelta(1))
    assert found(store, "What did I tell you yesterday?", now=MAY)[0] == "The van needs new brakes"


class Keeping(BaseDocumentCompressor):
    word: str

    def compress_documents(self, documents, query, callbacks=None):
        return [Document(each.page_content) for each in documents if self.word in each.page_content]


class Preferring(TextCrossEncoder):
    def __init__(self, word):
        self.word = word

    def rerank(self, query, documents, **options):
        return (float(self.word in document) for document in documents)


PETS = ["My dog is called Rex", "My cat sleeps beside the dog"]


@pytest.mark.parametrize(
    ("reranker", "expected"),
    [
        (None, PETS),
        (Preferring("cat"), PETS[::-1]),
        (Keeping(word="cat"), PETS[1:]),
        (Keeping(word="llama"), []),
    ],
)
def test_a_reranker_reorders_or_drops(open_store, reranker, expected):
    store = open_store(reranker=reranker)
    fill(store, PETS)
    assert found(store, "What is my dog called?") == expected


@pytest.fixture(scope="module")
def returning():
    with AMemStore(":memory:") as store:
        fill(store, [*BACKGROUND, "My left knee is sore"], thread_id="old", at=MAY - timedelta(9))
        for text in [*SPEECH, "Thanks, bye!"]:
            store.remember(AL, text, reply="I see.", thread_id="last", at=MAY)
        store.flush()
        yield store


SPEECH = ["I must give a wedding speech", "Write the opening", "We will do the toast next time"]


@pytest.mark.parametrize(
    "prompt",
    [
        "Let's continue where we left off",
        "Machen wir weiter",
        "続きをお願いします",
        "Hi",
        "Tell me a joke",
    ],
)
def test_a_first_message_that_matches_nothing_gets_the_last_conversation(returning, prompt):
    recalled = returning.recall(AL, prompt)
    assert {(hit.note.text, hit.reason) for hit in recalled.hits} == {(t, "recent") for t in SPEECH}
    assert "Wed 2024-05-15, the last conversation\n" in recalled.text


def test_a_later_message_or_a_good_match_does_not_get_the_last_conversation(returning):
    assert found(returning, "Tell me a joke", recent=["Hello"]) == []
    assert found(returning, "Tell me a joke", exclude=["a key"]) == []
    assert "last conversation" not in returning.recall(AL, "When does my passport expire?").text


def test_scheduled_turns_do_not_bury_the_last_conversation(open_store):
    store = open_store(embeddings=InstantEmbeddings(), worker=False)
    for text in SPEECH:
        store.remember(AL, text, thread_id="last", at=MAY)
    for n in range(1, 97):
        store.remember(AL, f"Check the inbox at {n}", thread_id=str(n), at=MAY + timedelta(hours=n))
    assert sorted(found(store, "Hello")) == sorted([*SPEECH, "Check the inbox at 96"])


@pytest.mark.parametrize("when", ["on Friday", "on 10 May", "at the weekend", "in May"])
def test_a_time_that_lies_ahead_does_not_bring_the_last_such_time(open_store, when):
    store = open_store(worker=False)
    store.remember(AL, "For my birthday I like a Thai restaurant", at=MAY - timedelta(90))
    for n, text in enumerate(BACKGROUND):
        store.remember(AL, text, at=MAY - timedelta(5 - n % 2))
    assert "Thai" in found(store, f"Book a restaurant for my birthday {when}", now=MAY)[0]


@pytest.mark.parametrize(
    ("name", "query", "note"),
    [
        ("Bill", "How much was the bill?", "The bill came to 84 euros"),
        ("Rose", "Where is the rose?", "I planted a rose by the gate"),
        ("Mark", "Mark on the essay?", "I got a high mark for it"),
    ],
)
def test_a_word_that_is_also_a_speakers_name_is_still_searched_for(open_store, name, query, note):
    store = open_store(worker=False)
    for text in BACKGROUND:
        store.remember(AL, text, speaker=name)
    store.remember(AL, note, speaker="Ann")
    assert found(store, query)[0] == note
    assert found(store, f"Which instrument does {name} play?")[0] == BACKGROUND[1]


def test_a_recall_makes_at_most_three_requests(open_store):
    client, team = CountingClient(), ("memories", "team")
    rules = [(f"I live in {city}", f"Lives in {city}", "home") for city in ("Porto", "Lyon")]
    with open_store(
        client=client, embeddings=InstantEmbeddings(), llm=fact_finder(*rules)
    ) as store:
        for text in ("I live in Porto", *BACKGROUND, "I live in Lyon"):
            steps = [Step("map", "{}", "done")]
            fill(store, [text], reply="So noted. " * 200, steps=steps, thread_id="t", speaker="Al")
        store.pin(team, store.remember(team, "We all live in the office").key)
    store = open_store(client=client, embeddings=InstantEmbeddings(), worker=False)
    for query in ("Do I live in Porto?", "Where does Al live?", "Where did Al live last year?"):
        with client.counting() as requests:
            recalled = store.recall(AL, query, shared=[team], filter={"at": {"$gt": MAY}})
        assert "Lives in Lyon" in recalled.text
        assert len(requests) <= 3
