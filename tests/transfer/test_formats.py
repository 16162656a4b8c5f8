"""Each app's export gives the right notes, and a count of what was left out."""

import gzip
import io
import json
import zipfile
from datetime import UTC, datetime

import pytest
from babel import Locale
from babel.dates import format_date, format_time

from langgraph_amem import Step
from langgraph_amem.transfer import files as unpacking
from langgraph_amem.transfer.content import LeftOut
from langgraph_amem.transfer.sources import Reading, staged
from tests.support.histories import MOVED, said

AL = ("memories", "al")
LOCALES = "ar bn de el es fa fi he hi id ja ko pt ru sw ta th tr vi zh zh_Hant"
LTR, RTL = "\u200e", "\u200f"


def as_bytes(content):
    if isinstance(content, bytes):
        return content
    return (content if isinstance(content, str) else json.dumps(content)).encode()


def zip_of(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, as_bytes(content))
    return buffer.getvalue()


@pytest.fixture
def take(tmp_path_factory):
    """Reads text, JSON, or a zip or folder of those. Returns the notes and what is left out."""

    def take(content=None, *, zipped=None, folder=None, namespace=AL, **options):
        root = tmp_path_factory.mktemp("source")
        path = root if folder else root / "history"
        for name, each in (folder or {"history": zip_of(zipped) if zipped else content}).items():
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_bytes(as_bytes(each))
        with staged(path, Reading(namespace=namespace, **options)) as history:
            return list(history.entries.read()), +history.left_out

    return take


def node(role, *parts, name=None, content=None, **fields):
    content = content or {"content_type": "multimodal_text", "parts": list(parts)}
    return {"author": {"role": role, "name": name}, "content": content, **fields}


def chatgpt(*messages, id="c"):
    mapping = {"0": {"message": None, "parent": None}}
    for number, message in enumerate(messages, 1):
        mapping[str(number)] = {"message": message, "parent": str(number - 1)}
    last = str(len(messages))
    return {"id": id, "create_time": MOVED.timestamp(), "current_node": last, "mapping": mapping}


def test_chatgpt_follows_the_current_branch_or_else_the_newest(take):
    tree = chatgpt(node("user", "I bought a kiln"), node("assistant", "Kept"))
    tree["mapping"]["x"] = {"parent": "1", "message": node("assistant", "Redone", create_time=2e9)}
    [note], left_out = take([tree])
    assert (note.text, note.reply, note.at) == ("I bought a kiln", "Kept", MOVED)
    assert left_out == {LeftOut.BRANCH: 1}
    [newest], _ = take({**tree, "current_node": None})
    assert (newest.reply, newest.key) == ("Redone", note.key)
    tree["mapping"]["1"]["parent"] = "2"
    with pytest.raises(ValueError, match="its own ancestor"):
        take([tree])


def test_chatgpt_voice_tools_and_hidden_nodes(take):
    spoken = {"content_type": "audio_transcription", "text": "Fire my vase"}
    code = {"content_type": "code", "text": "cone(6)"}
    reply = 'Ask \ue200entity\ue202["city","Oslo"]\ue201 first. \ue200cite\ue202turn0\ue201'
    tree = chatgpt(
        node("system", ""),
        node("user", content={"content_type": "user_editable_context", "user_profile": "Potter"}),
        node("user", "Injected", metadata={"is_visually_hidden_from_conversation": True}),
        node("user", spoken, {"content_type": "image_asset_pointer"}, create_time=1711377100),
        node("assistant", content={"content_type": "thoughts", "thoughts": []}),
        node("assistant", content=code, recipient="python", create_time=1711377000),
        node("tool", name="python", content={"content_type": "execution_output", "text": "1222"}),
        node("assistant", "Owns a vase", recipient="bio"),
        node("tool", "Saved", name="bio"),
        node("assistant", reply),
    )
    [note], left_out = take([tree])
    assert (note.text, note.reply) == ("Fire my vase", "Ask Oslo first.")
    assert note.steps == [
        Step("python", '{"input": "cone(6)"}', "1222"),
        Step("bio", '{"input": "Owns a vase"}', "Saved"),
    ]
    assert left_out == {
        LeftOut.SYSTEM: 2,
        LeftOut.HIDDEN: 1,
        LeftOut.MEDIA: 1,
        LeftOut.REASONING: 1,
    }


def test_a_chatgpt_zip_in_several_parts(take):
    one, two = (chatgpt(node("user", text), id=text) for text in ("One", "Two"))
    files = {"chat.html": "<html>", "user.json": {"id": "u"}, "a.png": "", "file-1.json": "{oops"}
    parts = {"conversations-000.json": [one], "conversations-001.json": [two, one]}
    notes, left_out = take(zipped=files | parts)
    assert [note.text for note in notes] == ["One", "Two"]
    assert left_out == {LeftOut.OTHER_FILE: 4, LeftOut.REPEAT: 1}


def claude(*messages, **fields):
    turns = [{"sender": ("human", "assistant")[n % 2], **m} for n, m in enumerate(messages)]
    return {"uuid": "c", "created_at": MOVED.isoformat(), "chat_messages": turns, **fields}


@pytest.mark.parametrize(
    "message",
    [
        {"text": "I throw pots"},
        {"text": "I throw pots", "content": []},
        {"text": "I throw pots", "content": [{"type": "text", "text": ""}]},
        {"text": "", "content": [{"type": "voice_note", "text": "I throw pots"}]},
        {"text": "", "attachments": [{"file_name": "", "extracted_content": "I throw pots"}]},
    ],
)
def test_claude_finds_the_words_wherever_they_are(take, message):
    files = {"users.json": [{"uuid": "a"}], "conversations.json": [claude(message, {"text": "Ah"})]}
    [note], _ = take(zipped=files)
    assert (note.speaker, note.text, note.reply) == (None, "I throw pots", "Ah")


def test_claude_pairs_results_that_have_no_ids(take):
    blocks = [{"type": "thinking", "thinking": "Hm"}]
    for name in "ab":
        hit = {"type": "knowledge", "text": name.upper()}
        blocks += [{"type": "tool_use", "name": name}, {"type": "tool_result", "content": [hit]}]
    asked = {"text": "Look", "attachments": [{"file_name": "a.pdf", "extracted_content": "Long"}]}
    [note], left_out = take([claude(asked, {"content": [*blocks, {"text": "Done"}]})])
    assert (note.text, note.steps) == ("Look", [Step("a", "{}", "A"), Step("b", "{}", "B")])
    assert left_out == {LeftOut.REASONING: 1, LeftOut.MEDIA: 1}


def test_claude_leaves_out_an_edited_message_and_keeps_accounts_apart(take):
    tree = [("1", "root", "Typo"), ("2", "1", "Eh?"), ("3", "root", "Fixed"), ("4", "3", "Yes")]
    edited = claude(*({"uuid": u, "parent_message_uuid": p, "text": t} for u, p, t in tree))
    [note], left_out = take([edited])
    assert (note.text, note.reply, left_out) == ("Fixed", "Yes", {LeftOut.BRANCH: 2})
    team = [claude({"text": "Hi"}, uuid=name, account={"uuid": name}) for name in ("al", "bo")]
    assert [note.namespace for note in take(team, namespace=None)[0]] == [AL, ("memories", "bo")]
    with pytest.raises(ValueError, match="share one memory"):
        take(team)


def manifest(*parts):
    files = [{"category": name.rpartition("-")[0], "filename": name} for name in parts]
    return {"manifest-0f28-2026-10-29.json": {"total_files": len(files), "data_files": files}}


CLAUDE_PARTS = {
    "conversations-000.zip": zip_of({"conversations.json": [claude({"text": "One"}, uuid="1")]}),
    "conversations-001.zip": zip_of({"conversations.json": [claude({"text": "Two"}, uuid="2")]}),
    "light_metadata-000.zip": zip_of({"users.json": [{"uuid": "a"}]}),
    "memories-000.zip": zip_of({"memories/a.json": {"conversations_memory": "Potter"}}),
}
UPLOAD = zip_of({"conversations.json": [chatgpt(node("user", "Someone else's"), id="x")]})
PORTAL = {
    "report.html": "<html><h2>Your data</h2></html>",
    "Financial/Invoices.csv": "a,b",
    "User Online Activity/Files__a-files-0001.zip": UPLOAD,
    "User Online Activity/Conversations__a-chatgpt-0001.zip": zip_of(
        {"conversations-000.json": [chatgpt(node("user", "One"), id="1")], "file-1.zip": UPLOAD}
    ),
    "User Online Activity/Conversations_a-chatgpt-0002.zip": zip_of(
        {"conversations-001.json": [chatgpt(node("user", "Two"), id="2")]}
    ),
}


@pytest.mark.parametrize("container", ["folder", "zipped"])
@pytest.mark.parametrize(
    ("files", "others"),
    [
        (manifest(*CLAUDE_PARTS) | CLAUDE_PARTS, 3),
        (CLAUDE_PARTS, 2),
        (CLAUDE_PARTS | {"conversations.json": [claude({"text": "One"}, uuid="1")]}, 3),
        (PORTAL, 4),
        ({name: content for name, content in PORTAL.items() if name.endswith(".zip")}, 2),
        ({"export.zip": zip_of(PORTAL)}, 4),
    ],
    ids=["claude", "no manifest", "also unpacked", "portal", "its zips alone", "zipped again"],
)
def test_an_export_with_zips_inside(take, container, files, others):
    notes, left_out = take(**{container: files})
    assert [note.text for note in notes] == ["One", "Two"]
    assert left_out == {LeftOut.OTHER_FILE: others}


def test_the_missing_parts_of_a_claude_export_are_named(take, tmp_path):
    listing = manifest(*CLAUDE_PARTS)
    first = {"conversations-000.zip": CLAUDE_PARTS["conversations-000.zip"]}
    assert take(folder=listing | first)[1][LeftOut.MISSING_PART] == 1
    with pytest.raises(ValueError, match=r"Download conversations-000\.zip, conversations-001"):
        take(folder=listing)
    with pytest.raises(ValueError, match="no messages in it"):
        take(folder=listing | {"conversations-000.zip": zip_of({"conversations.json": []})})
    with pytest.raises(ValueError, match=r"conversations-001\.zip: the zip is damaged"):
        take(folder=listing | first | {"conversations-001.zip": "<html>This link has expired"})


def test_one_limit_holds_for_every_way_of_packing(take, monkeypatch):
    monkeypatch.setattr(unpacking, "_FREELY_UNPACKED_BYTES", 1_000_000)
    padded = as_bytes(said("Hi")) + b" " * 600_000
    assert len(take(zipped={"a.zip": zip_of({"a.json": padded})})[0]) == 1
    for packed in (
        gzip.compress(padded + padded),
        zip_of({"a.json": padded, "b.json": padded}),
        zip_of({name: zip_of({"a.json": padded}) for name in ("a.zip", "b.zip")}),
        zip_of({name: gzip.compress(padded) for name in ("a.gz", "b.gz")}),
    ):
        with pytest.raises(ValueError, match="unpacks to more than the limit of 1,000,000 bytes"):
            take(packed)
    with pytest.raises(ValueError, match="nested more than 3 deep"):
        take(zipped={"a.zip": zip_of({"b.zip": zip_of({"c.zip": zip_of({"d.json": padded})})})})


KILN = {"id": "1", "memory": "Owns a kiln", "created_at": MOVED.isoformat(), "user_id": "al"}


@pytest.mark.parametrize(
    "dump",
    [
        [KILN],
        {"results": [KILN], "relations": []},
        {"memories": [KILN]},
        {"count": 1, "next": None, "results": {"results": [KILN]}},
        [{"results": []}, {"results": [KILN]}],
        {"bo": [], "al": {"results": [{**KILN, "user_id": None}]}},
        [{"id": 1, "memory": "Owns a kiln", "createdAt": 1711377000, "userId": "al"}],
        [{**KILN, "memory": None, "text": "Owns a kiln", "hash": "0a"}],
    ],
    ids=range(8),
)
def test_the_shapes_of_a_mem0_dump(take, dump):
    [note], _ = take(dump, namespace=None)
    assert (note.namespace, note.key, note.kind) == (AL, "mem0-1", "fact")
    assert (note.text, note.at) == ("Owns a kiln", MOVED)


def test_mem0_users_are_never_mixed(take):
    dump = {
        "results": [KILN, {**KILN, "user_id": "bo"}, {"memory": "Be brief", "agent_id": "a"}],
        "relations": [{"source": "al", "relationship": "owns", "target": "kiln"}],
    }
    notes, left_out = take(dump, namespace=None)
    assert [note.namespace for note in notes] == [AL, ("memories", "bo")]
    assert left_out == {LeftOut.NO_USER: 1, LeftOut.RELATION: 1}
    [note], left_out = take(dump)
    assert (note.namespace, left_out[LeftOut.OTHER_USER]) == (AL, 1)
    with pytest.raises(ValueError, match="share one memory"):
        take(dump, namespace=("memories", "cy"))


ITEMS = [
    {"type": "reasoning", "summary": []},
    {"type": "function_call", "id": "fc", "call_id": "c", "name": "probe", "arguments": "{}"},
    {"type": "mcp_call", "id": "m", "name": "vent", "arguments": "{}", "error": "Stuck"},
    {"type": "function_call_output", "call_id": "c", "output": [{"text": "900"}]},
    {"type": "web_search_call", "id": "w", "action": {"query": "kiln"}},
    said([{"type": "output_text", "text": "Hot."}], "assistant", type="message"),
]


@pytest.mark.parametrize(
    "saved",
    [
        [said("How hot?"), *ITEMS],
        {"object": "list", "data": [said([{"type": "input_text", "text": "How hot?"}]), *ITEMS]},
        {"object": "response", "input": "How hot?", "output": ITEMS},
    ],
)
def test_responses_items(take, saved):
    [note], left_out = take(saved)
    assert (note.text, note.reply, left_out) == ("How hot?", "Hot.", {LeftOut.REASONING: 1})
    assert note.steps == [
        Step("probe", "{}", "900"),
        Step("vent", "{}", "Stuck", failed=True),
        Step("web_search", '{"query": "kiln"}'),
    ]


def test_tool_results_without_a_call_and_empty_messages_are_counted(take):
    _, left_out = take([said("x", "tool"), said(""), said("Hi"), said("y", "tool")])
    assert left_out == {LeftOut.STRAY_TOOL: 2, LeftOut.EMPTY: 1}


def test_slack_attachments_blocks_and_files(take):
    pieces = [{"type": "text", "text": "Ask "}, {"type": "user", "user_id": "U1"}]
    rich = [{"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": pieces}]}]
    alert = {"title": "Deploy", "fields": [{"title": "State", "value": "failed"}], "fallback": "x"}
    section = {"type": "section", "text": {"type": "mrkdwn", "text": "Disk full"}}
    posts = [
        {"user": None, "bot_profile": {"name": "CI"}, "attachments": [alert]},
        {"text": "Alert", "blocks": [section]},
        {"blocks": rich},
        {"text": "Ask <@U1>", "blocks": rich, "attachments": [{"from_url": "u", "text": "Ad"}]},
        {"files": [{"title": "notes", "preview": "Cone 6"}]},
        {"files": [{"name": "cat.png"}]},
        {"attachments": [{"is_share": True, "author_name": "Teo", "text": "No nuts"}]},
        {"subtype": "channel_join", "text": "joined"},
    ]
    day = [
        {"type": "message", "user": "U1", "ts": 1711377000 + n, **p} for n, p in enumerate(posts)
    ]
    files = {"ops/2024-03-25.json": day, "users.json": [{"id": "U1", "name": "Al"}]}
    notes, left_out = take(zipped=files)
    assert [(note.speaker, note.text) for note in notes] == [
        ("CI", "Deploy\nState: failed"),
        ("Al", "Alert\nDisk full"),
        ("Al", "Ask @Al"),
        ("Al", "Ask @Al"),
        ("Al", "notes\nCone 6"),
        ("Teo", "No nuts"),
    ]
    assert left_out == {LeftOut.PREVIEW: 1, LeftOut.MEDIA: 1, LeftOut.NOTICE: 1}


def test_telegram_forwards_and_time_fields(take):
    posts = [
        {"date": "2024-03-25T14:30:00", "forwarded_from": "Teo"},
        {"date_unixtime": "1711377000", "forwarded_from": None, "text": "No figs"},
        {"edited_unixtime": 1711377000, "photo": "a.jpg", "text": "Mine"},
    ]
    notes, left_out = take(
        {
            "id": 1,
            "messages": [{"from": "Al", "from_id": "u", "text": "No nuts", **p} for p in posts],
        }
    )
    assert [(n.speaker, n.metadata.get("forwarded_by"), n.at) for n in notes] == [
        ("Teo", "Al", MOVED),
        ("Unknown author", "Al", MOVED),
        ("Al", None, MOVED),
    ]
    assert left_out == {LeftOut.MEDIA: 1}


def test_telegram_forwards_in_html(take):
    date = '<div class="date" title="25.03.2024 14:30:00"></div>'
    author = '<div class="from_name">Teo <span class="date" title="01.01.2020">then</span></div>'
    bodies = [
        '<div class="from_name">Al</div>'
        f'<div class="forwarded body">{author}<div class="text">A</div></div>',
        '<div class="forwarded body"><div class="text">B</div></div>',
        '<div class="text">C</div>',
    ]
    page = "".join(
        f'<div class="message default"><div class="body">{date}{b}</div></div>' for b in bodies
    )
    notes, _ = take(f"<html>{page}</html>")
    assert [(n.speaker, n.at) for n in notes] == [("Teo", MOVED), ("Teo", MOVED), ("Al", MOVED)]


@pytest.mark.parametrize(
    "stamp",
    [
        f"[٢٥{RTL}/٣{RTL}/٢٠٢٤، ٢:٣٠:٠٠ م]",
        "२५/३/२४, दोपहर २:३० -",
        "25.03.24, 2:30 nachm. -",
        "2024-03-25, 14 h 30 -",
        "2024-03-25 14.30 -",
        "2024. 3. 25. 오후 2:30 -",
        "2024年3月25日 午後2:30 -",
        "25 mars 2024 à 14:30 -",
        "[2:30:00 CH, 25/3/24]",
        "[25/3/2567 BE, 14:30:00]",
        "[2567-03-25 14:30:00]",
        "[3/25/R6, 14:30:00]",
        "3/25/24, 2:30:00 PM:",
    ],
)
def test_whatsapp_time_stamps(take, stamp):
    [note], left_out = take(f"Chat with Al\n{stamp} Al: Hi")
    assert (note.speaker, note.text, note.at) == ("Al", "Hi", MOVED)
    assert left_out == {LeftOut.HEADING: 1}


@pytest.mark.parametrize("skeleton", ["hm", "Bhm"])
def test_whatsapp_reads_each_hour_as_major_locales_write_it(take, skeleton):
    times = [datetime(2024, 3, 25, hour, 30, tzinfo=UTC) for hour in range(24)]
    for name in LOCALES.split():
        clock = Locale.parse(name).datetime_skeletons[skeleton].pattern
        day = format_date(MOVED, "d/M/y", name)
        notes, _ = take(
            "\n".join(f"{day}, {format_time(t, clock, UTC, name)} - A: x" for t in times)
        )
        assert [note.at for note in notes] == times, name


@pytest.mark.parametrize(
    ("day", "calendar"),
    [
        ("15/9/1445 AH", "Islamic"),
        ("۱۴۰۳/۱/۶", "Persian"),
        ("15 Adar II 5784", "Hebrew"),
        ("民國113/3/25", "Minguo"),
        ("25/3/67", "Buddhist"),
    ],
)
def test_a_calendar_that_cannot_be_read_is_named(take, day, calendar):
    with pytest.raises(ValueError, match=f"line 1: .*{calendar} .*Gregorian"):
        take(f"[{day}, 14:30:00] Al: Hi")


IOS, ANDROID = "[25.03.24, 14:30:00] Al: ", "25.03.24, 14:30 - Al: "


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"{LTR}{IOS}{LTR}Bild weggelassen", None),
        (f"{RTL}{IOS}{RTL}لم يتم إدراج الصورة", None),
        (f"{LTR}{IOS}Ofen.pdf • {LTR}3 Seiten {LTR}Dokument weggelassen", None),
        (f"{LTR}{IOS}Ofen.docx {LTR}<Anhang: 0001-Ofen.docx>", None),
        (f"{LTR}{IOS}Mein Ofen\nist neu {LTR}Bild weggelassen", "Mein Ofen\nist neu"),
        (f"{IOS}{LTR}Diese Nachricht wurde gelöscht.", None),
        (f"{IOS}Hallo {LTR}<Diese Nachricht wurde bearbeitet.>", "Hallo"),
        (f"{IOS}{RTL}שלום", "שלום"),
        (f"{IOS}{LTR}Ich habe einen Ofen", "Ich habe einen Ofen"),
        (f"{IOS}{LTR}Mein Ofen\nist neu", "Mein Ofen\nist neu"),
        (f"{RTL}{IOS}{RTL}تم حذف الصورة\n{IOS}{RTL}مبروك", "مبروك"),
        (f"{IOS}{LTR}Llamada de voz, {LTR}5 min", None),
        (f"{IOS}{LTR}Bo hat Al hinzugefügt.", None),
        (f"{ANDROID}<メディアなし>", None),
        (f"{ANDROID}IMG-20240325-WA0001.jpg (Datei angehängt)\nMein Ofen", "Mein Ofen"),
        (f"{ANDROID}Mein Plan.odt (Datei angehängt)\nMein Plan.odt", None),
        (f"{ANDROID}{LTR}Hallo", "Hallo"),
        (f"{ANDROID}<div>", "<div>"),
        (f"{ANDROID}Node.js (the runtime)", "Node.js (the runtime)"),
        ("25.03.24, 14:30 - Al hat den Betreff zu „Reise: Nord“ geändert", None),
    ],
    ids=range(20),
)
def test_whatsapp_placeholders_in_any_language(take, line, words):
    notes, left_out = take(f"{IOS if '[' in line else ANDROID}First\n{line}")
    assert [note.text for note in notes[1:]] == ([words] if words else [])
    assert words or left_out.total() == 1


@pytest.mark.parametrize("stamp", ["[25.03.24, 14:30:00]", "25.03.24, 14:30 -"])
@pytest.mark.parametrize(
    "name", [":Kit:", "Kit :)", "Kit :heart: Ray", "Kit:work", ":Kit", 'Kit 6"']
)
def test_whatsapp_names_with_punctuation(take, stamp, name):
    lines = [f"{name}: Fired it", f'{name}: Look: "cone 6"', "Al: Nice"]
    notes, left_out = take("\n".join(f"{stamp} {line}" for line in lines))
    assert [f"{note.speaker}: {note.text}" for note in notes] == lines
    assert not left_out


def test_whatsapp_notices_about_a_name_with_colons(take):
    lines = [":Kit:: Bye", ":Kit: left"]
    [note], left_out = take("\n".join(f"25.03.24, 14:30 - {line}" for line in lines))
    assert (note.text, left_out) == ("Bye", {LeftOut.NOTICE: 1})


def test_whatsapp_tells_a_groups_notices_from_marked_speech(take):
    def spoken(*lines):
        notes, _ = take("\n".join(f"[25.03.24, 14:30:00] {line}" for line in lines))
        return [note.text for note in notes]

    opening = f"Ofen: {LTR}Nachrichten und Anrufe sind Ende-zu-Ende-verschlüsselt."
    people = [f"Al: {LTR}Hallo", f"Bo: {LTR}Moin"]
    assert spoken(opening, f"Ofen: {LTR}Das Gruppenbild ist neu.", *people) == ["Hallo", "Moin"]
    assert spoken(opening, f"Ofen: {LTR}Tag", people[0]) == ["Tag", "Hallo"]
    assert spoken(*people, "Cy: Tag") == ["Hallo", "Moin", "Tag"]


@pytest.mark.parametrize(
    "stamp",
    ["[25/03, 14:30]", "[3/25, 2:30 PM]", "[14:30, 25.3.]", "25 Mar 14:30 -", "Mar 25, 2:30 PM -"],
)
def test_dates_with_no_year_are_called_that(take, stamp):
    for options in ({}, {"format": "whatsapp"}):
        with pytest.raises(ValueError, match=r"line 1: .*have no year"):
            take(f"{stamp} Al: Hi\n{stamp} Bo: Hello", **options)
    [quoting], _ = take(f"{IOS}Look\n{stamp} Bo: Hello")
    assert quoting.text == f"Look\n{stamp} Bo: Hello"


@pytest.mark.parametrize(
    "content",
    [
        "role,content\nuser,Hi",
        "at,name,text\n2024-03-25 14:30:00,Al,Note: hi - there",
        "[Mon] Al: Hi",
        "<html><p>Hi</p></html>",
        '{"name": "a-package", "version": "1"}',
        "%PDF-1.7\n\0\0\ud7ff",
    ],
    ids=range(6),
)
def test_a_file_of_no_known_format_gets_the_list_of_formats(take, content):
    with pytest.raises(ValueError, match=r"no known format.*ChatGPT.*WhatsApp.*mem0"):
        take(content)
