"""Files as people save them give the same notes as clean ones, or a message with the place."""

import gzip
import json
import shutil
import tracemalloc

import pytest

from langgraph_amem.transfer.sources import Reading, staged
from tests.support.histories import CAT, MOVED, SAMPLES, said

CHAT = [
    ("Al", "I moved to Tromsø\nAddress: Storgata 1", MOVED),
    ("Bo", "My cat is called Miso", CAT),
]
CLEAN = (SAMPLES / "messages.jsonl").read_text(encoding="utf-8")


def read(source, **options):
    with staged(source, Reading(namespace=("memories", "al"), **options)) as ready:
        return list(ready.entries.read())


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "history"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize("name", ["messages.jsonl", "conversations.json"])
def test_messages_are_paired_within_their_threads(name):
    assert [(n.thread_id, n.text, n.reply, n.at) for n in read(SAMPLES / name)] == [
        ("t1", "I moved to Tromsø", "Enjoy the north!", MOVED),
        ("t2", "My cat is called Miso", "A fine name.", CAT),
    ]


@pytest.mark.parametrize(
    "name", ["whatsapp-android.txt", "whatsapp-ios.txt", "telegram.json", "telegram.html", "slack"]
)
def test_chat_exports_keep_speakers_and_times(name, tmp_path):
    assert [(n.speaker, n.text, n.at) for n in read(SAMPLES / name)] == CHAT
    zipped = shutil.make_archive(tmp_path / "chat", "zip", SAMPLES, name)
    assert [(n.speaker, n.text, n.at) for n in read(zipped)] == CHAT


@pytest.mark.filterwarnings("ignore:.*langchain-community")
def test_community_loaders_lose_nothing(tmp_path):
    from langchain_community.chat_loaders import slack, telegram, whatsapp

    for loader in (
        whatsapp.WhatsAppChatLoader(str(SAMPLES / "whatsapp-android.txt")),
        telegram.TelegramChatLoader(SAMPLES / "telegram.json"),
        slack.SlackChatLoader(shutil.make_archive(tmp_path / "slack", "zip", SAMPLES / "slack")),
    ):
        assert [(n.speaker, n.text, n.at) for n in read(loader)] == CHAT


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
        CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace('"role"', '"Role"').replace("thread_id", "threadId").replace("user", "USER"),
        CLEAN.replace("2024-03-25T", "25/03/2024 ").replace("2024-04-02T", "02/04/2024 "),
        "\n".join(reversed(CLEAN.splitlines())),
        gzip.compress(CLEAN.encode()),
    ],
    ids=range(9),
)
def test_another_way_to_save_gives_the_same_notes_and_keys(saved, content):
    assert read(saved(content)) == read(SAMPLES / "messages.jsonl")


@pytest.mark.parametrize(
    "time",
    [
        1711377000,
        "1711377000000",
        "20240325143000",
        "March 25, 2024 at 2:30 PM",
        "Mon, 25 Mar 2024 15:30:00 +0100",
        "Mon Mar 25 2024 15:30:00 GMT+0100 (Central European Time)",
        "Mon Mar 25 2024 17:30:00 GMT+0300 (GMT+03:00)",
        "Mar 25, 2024 14.30",
        "25.03.24, 14.30",
        "3/25/24, 2:30 p. m.",
        "2024/3/25 下午2:30",
    ],
)
def test_spellings_of_a_time(time):
    assert read([said("Hi", at=time)])[0].at == MOVED


def test_accents_saved_apart_are_the_same_words():
    assert read([said("Cafe\u0301")]) == read([said("Caf\xe9")])


def test_an_ambiguous_date_needs_an_order(saved):
    path = saved("02/04/2024, 11:00 - Bo: Hi")
    with pytest.raises(ValueError, match=r"line 1: .*02 April or 04 February.*--date-order"):
        read(path)
    [note] = read(path, date_order="dmy", timezone="Europe/Oslo")
    assert note.at == CAT
    assert note.key == read(path, date_order="dmy")[0].key


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no messages"),
        ("[]", "no messages"),
        ("SQLite format 3\0", "Pass its checkpointer"),
        (CLEAN + '{"role": "user", "cont', "line 6: invalid JSON"),
        ("```json\n[\n]\n```", "line 1: invalid JSON"),
        ("{oops\n" + CLEAN, "line 1: invalid JSON"),
        (CLEAN.encode("cp1252"), "line 2: this is not UTF-8"),
        (CLEAN.replace("assistant", "asistant"), "line 4: the role 'asistant' is unknown"),
        (CLEAN.replace("content", "words"), 'line 2: the message has no "content"'),
        (CLEAN.replace("2024-04-02T09:00:00", "April 2"), "line 3: 'April 2' .* has no year"),
        (CLEAN.replace("T09:00:00", " 09:00 CST"), "line 3: .*CST"),
        ("25/03/24, 1:00 - A: x\n03/26/24, 1:00 - A: y", "line 2: .*not in dmy order.*line 1"),
        (json.dumps([said("a", user_id=1), said("b", user_id=2)]), "item 2: .*share one memory"),
    ],
    ids=range(13),
)
def test_bad_input_names_its_place_and_cause(saved, content, message):
    with pytest.raises(ValueError, match=message):
        read(saved(content))


def test_memory_does_not_grow_with_a_json_lines_file(saved):
    def peak(lines):
        rows = (said(f"{n} " + "word " * 1_000, thread_id=n // 2) for n in range(lines))
        path = saved("\n".join(map(json.dumps, rows)))
        tracemalloc.start()
        with staged(path, Reading(namespace=("al",))) as ready:
            assert ready.run(None, dry_run=True, use_llm=False, progress=None).added == lines
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(130) + 500_000 > peak(530)  # It has 2 MB more text.
