"""Every command and its flags. Each imports its work when it runs, so that --help is instant."""

import dataclasses
import functools
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, BadParameter, Context, Exit, Option, Typer

from . import reports, terminal
from .terminal import counted

if TYPE_CHECKING:
    from ..evaluation.report import LlmCost

Store = Annotated[
    str,
    Option(
        "--store",
        metavar="PATH_OR_URL",
        envvar="AMEM_STORE",
        help="A store's folder, or a Qdrant server. Its key is read from QDRANT_API_KEY.",
    ),
]
Collection = Annotated[
    str | None, Option(metavar="NAME", help="The store's name on a server, if it is not amem.")
]
User = Annotated[str, Option("--user", metavar="ID", help="The user's id, as your app gives it.")]
Embeddings = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="A fastembed model, provider:name, or FILE.py:NAME. By default, the store's own.",
    ),
]
MaxTokens = Annotated[int, Option(min=0, metavar="N", help="The ceiling on the memory block.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Yes = Annotated[bool, Option("--yes", help="Do not ask first. Only a terminal is ever asked.")]
Format = Annotated[
    Literal["export", "messages", "chatgpt", "claude", "mem0", "slack", "telegram", "whatsapp"]
    | None,
    Option(case_sensitive=False, help="What the file holds, if that is not detected."),
]
DateOrder = Annotated[
    Literal["dmy", "mdy", "ymd"] | None,
    Option(case_sensitive=False, help="How to read 01/02/24, if no other date settles it."),
]
Timezone = Annotated[
    str | None,
    Option(metavar="ZONE", help="For times that name none, such as Europe/Oslo. Default: UTC."),
]
Budget = Annotated[
    int | None,
    Option(min=0, metavar="TOKENS", help="The most tokens in 24 hours. Beyond it, notes wait."),
]


MODEL_HELP = "A chat model, as provider:name or FILE.py:NAME."
DEFAULT_MAX_TOKENS = 1500


app = Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def overview(context: Context) -> None:
    """Look into, fill and maintain the long-term memory of LangGraph agents."""
    if context.invoked_subcommand is None:
        terminal.say(context.get_help())


@app.command()
def chat(
    store: Store,
    user: User,
    model: Annotated[str, Option("--model", metavar="MODEL", help=MODEL_HELP)],
    max_tokens: MaxTokens = DEFAULT_MAX_TOKENS,
    embeddings: Embeddings = None,
    collection: Collection = None,
) -> None:
    """Talk to an agent with memory, one message a line."""
    from .arguments import Place
    from .tasks import converse

    _prefix(user)  # A bad id must fail before a new store is made.
    converse(Place(store, collection, embeddings), user, model, max_tokens)


@app.command()
def mcp(
    store: Store,
    user: User,
    max_tokens: MaxTokens = 4_000,
    embeddings: Embeddings = None,
    collection: Collection = None,
) -> None:
    """Serve one user's memory to an MCP client, over standard input and output."""
    import asyncio
    from importlib.util import find_spec

    from .arguments import Place

    if find_spec("mcp") is None:
        raise ValueError('This needs the MCP SDK. Run: pip install "langgraph-amem[mcp]"')
    from .mcp import serve

    namespace = _prefix(user)
    with Place(store, collection, embeddings).open_or_create() as memory:
        asyncio.run(serve(memory, namespace, max_tokens))


@app.command()
def recall(
    query: Annotated[str, Argument(metavar="QUERY", help="What the user might say.")],
    store: Store,
    user: User,
    max_tokens: MaxTokens = DEFAULT_MAX_TOKENS,
    embeddings: Embeddings = None,
    collection: Collection = None,
    as_json: Json = False,
    why: Annotated[
        str | None,
        Option("--why", metavar="KEY", help="Say where the note with this key fell out."),
    ] = None,
) -> None:
    """Show the block for a query and why each note is in it, or why one note is not."""
    from ..store.amem_store import internals_of
    from .arguments import Place

    namespace = _prefix(user)
    with Place(store, collection, embeddings).open(embeds=True) as memory:
        if why is not None:
            answer = internals_of(memory).why(namespace, query, why, max_tokens=max_tokens)
            data = {"key": why, **dataclasses.asdict(answer)}
            terminal.report(data, f"{why}: {answer.verdict}. {answer.detail}", as_json=as_json)
            return
        found = memory.recall(namespace, query, max_tokens=max_tokens)
        if found.hits or any(memory.notes(namespace)):
            text = reports.block(found)
        else:
            text = f"The user {user!r} has no notes. Check the id."
    terminal.report(dataclasses.asdict(found), text, as_json=as_json)


@app.command()
def status(store: Store, collection: Collection = None, as_json: Json = False) -> None:
    """Count what the store holds, and its pending and failed work."""
    from ..storage.backend import Where
    from ..store.amem_store import internals_of
    from .arguments import Place

    with Place(store, collection).open() as memory:
        records, work = internals_of(memory).reader, memory.status()
        kinds = ("episode", "fact", "item")
        counts = {
            "namespaces": len(records.namespaces(Where(kinds=kinds))),
            **{f"{kind}s": records.count(Where(kinds=(kind,))) for kind in kinds},
            "pending": work.pending,
            "failed": work.failed,
            "last_error": work.last_error,
            "embedder": records.backend.profile.name,
        }
    terminal.report(counts, reports.table(counts), as_json=as_json)


@app.command()
def inspect(
    store: Store,
    port: Annotated[
        int, Option(min=0, max=65535, metavar="N", help="0 picks one that is free.")
    ] = 0,
    embeddings: Embeddings = None,
    collection: Collection = None,
) -> None:
    """Serve a read-only page about the store, on this machine only."""
    from ..inspector import serve_inspector
    from . import tasks
    from .arguments import Place

    with (
        Place(store, collection, embeddings).open() as memory,
        serve_inspector(memory, port=port) as inspector,
        suppress(KeyboardInterrupt),
    ):
        terminal.say(inspector.url)
        terminal.note("Open that address in a browser. Press Ctrl-C to stop.")
        tasks.wait_for_ever()


@app.command("import")
def import_(
    source: Annotated[
        str,
        Argument(
            metavar="FILE",
            help="A file, folder or zip; - for standard input; or FILE.py:NAME for a "
            "checkpointer, graph, store or chat loader.",
        ),
    ],
    store: Store,
    user: Annotated[
        str | None,
        Option(
            "--user",
            metavar="ID",
            help="Whose history it is. From an export, a store or a mem0 dump of several users, "
            "take only this user.",
        ),
    ] = None,
    model: Annotated[
        str | None,
        Option(
            "--model",
            metavar="MODEL",
            help=f"{MODEL_HELP} It evolves the new notes. Without it, no LLM is called.",
        ),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Count the notes and LLM calls, and write nothing.")
    ] = False,
    format: Format = None,
    date_order: DateOrder = None,
    timezone: Timezone = None,
    thread: Annotated[
        list[str] | None,
        Option(metavar="ID", help="Take only this thread of a checkpointer. Can be repeated."),
    ] = None,
    embeddings: Embeddings = None,
    collection: Collection = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Restore an export, or add chat history. Doing it twice adds nothing."""
    from ..transfer.sources import Reading
    from .arguments import Place
    from .tasks import Import

    reading = Reading(
        namespace=_prefix(user) or None,
        format=format,
        threads=thread or None,
        date_order=date_order,
        timezone=timezone,
    )
    place = Place(store, collection, embeddings)
    Import(place, model, dry_run=dry_run, ask=not yes, as_json=as_json).run(source, reading)


@app.command()
def export(
    store: Store,
    user: Annotated[
        str | None, Option("--user", metavar="ID", help="Export only this user.")
    ] = None,
    collection: Collection = None,
) -> None:
    """Write the store to standard output as UTF-8 JSON Lines."""
    from ..transfer.backup import export_store
    from .arguments import Place

    prefix = _prefix(user)
    with Place(store, collection).open() as memory, terminal.progress_bar("Exporting") as advance:
        count = export_store(memory, sys.stdout.buffer, namespace=prefix, progress=advance)
        sys.stdout.buffer.flush()
    if user is not None and not count:
        terminal.note(f"Warning: the store holds nothing for the user {user!r}.")


@app.command()
def evaluate(
    source: Annotated[str, Argument(metavar="FILE", help="Any history that import takes.")],
    cases: Annotated[
        str | None,
        Option(
            metavar="CASES.jsonl",
            help='Each line is {"query": ..., "expect": [...], "reject": [...]}.',
        ),
    ] = None,
    user: Annotated[str | None, Option("--user", metavar="ID", help="Only this user.")] = None,
    min_hits: Annotated[
        float | None,
        Option(min=0, max=1, metavar="SHARE", help="Exit with 1 if a smaller share of cases hits."),
    ] = None,
    model: Annotated[
        str | None,
        Option(
            "--model",
            metavar="MODEL",
            help=f"{MODEL_HELP} It answers real turns, and judges.",
        ),
    ] = None,
    turns: Annotated[int, Option(min=1, metavar="N", help="How many turns --model answers.")] = 20,
    max_tokens: MaxTokens = DEFAULT_MAX_TOKENS,
    html: Annotated[
        Path | None, Option(metavar="FILE", dir_okay=False, help="Also write the report as a page.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only estimate the cost of --model.")
    ] = False,
    format: Format = None,
    date_order: DateOrder = None,
    timezone: Timezone = None,
    embeddings: Embeddings = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Compare no memory, a plain vector store and this package on your own history."""
    from .. import evaluation
    from ..evaluation.report import described
    from ..model.errors import AMemError
    from .arguments import chat_model, foreign_code, history_source, resolved

    for is_wrong, cause in (
        (cases is None and model is None, "Give --cases, --model or both"),
        (cases is None and min_hits is not None, "--min-hits needs --cases"),
        (model is None and dry_run, "--dry-run needs --model"),
        (html and not html.resolve().parent.is_dir(), "The folder for --html does not exist"),
    ):
        if is_wrong:
            raise BadParameter(cause)

    def agree(cost: "LlmCost") -> None:
        estimate = f"This will make about {described(cost)}."
        if dry_run:
            terminal.report({"estimate": dataclasses.asdict(cost)}, estimate, as_json=as_json)
            raise Exit
        terminal.note(estimate)
        if not yes:
            terminal.confirm("Go on?")

    judge = None if model is None else chat_model(model)
    with (
        history_source(source) as history,
        terminal.progress_bar("Evaluating") as advance,
        foreign_code("The evaluation"),
    ):
        report = evaluation.evaluate(
            history,
            cases=cases,
            model=judge,
            namespace=_prefix(user) or None,
            max_tokens=max_tokens,
            turns=turns,
            embeddings=embeddings and resolved(embeddings),
            format=format,
            date_order=date_order,
            timezone=timezone,
            on_estimate=agree,
            progress=advance,
        )
    share = report.hit_share
    terminal.report(dataclasses.asdict(report) | {"hit_share": share}, str(report), as_json=as_json)
    if html:
        html.write_text(report.to_html(), "utf-8", "replace")
    if min_hits is not None and share is not None and share < min_hits:
        raise AMemError(
            f"The share of hits is {share:.3g}, which is below --min-hits {min_hits:g}."
        )


@app.command()
def forget(
    store: Store,
    user: Annotated[
        str | None,
        Option("--user", metavar="ID", help="The user's id. With --before, by default everyone."),
    ] = None,
    thread: Annotated[str | None, Option(metavar="ID", help="Only this conversation.")] = None,
    before: Annotated[
        str | None,
        Option(metavar="DATE", help="Only turns said before a date (UTC), or an age such as 90d."),
    ] = None,
    collection: Collection = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Erase a user's memory and every namespace below it, a conversation, or old turns."""
    from ..store.amem_store import internals_of
    from .arguments import Place, moment

    if user is None and (before is None or thread is not None):
        raise BadParameter("Say whose memory. Only --before can do without.", param_hint="--user")
    namespace = _prefix(user) or _prefix("anyone")[:-1]
    until = None if before is None else moment(before, "--before")
    what = "every user" if user is None else repr(user)
    what += "" if thread is None else f" in thread {thread!r}"
    what += "" if until is None else f" from before {until.isoformat(' ', 'seconds')}"
    with Place(store, collection).open() as memory:
        sizes = functools.partial(internals_of(memory).namespaces_under, namespace)
        found, is_whole = sizes(), thread is None and until is None
        if found and not yes:
            for line in ("This erases:", *reports.namespaces(found)) if is_whole else ():
                terminal.note(line)
            terminal.confirm(f"Erase everything about {what}? It cannot be undone.")
            found = sizes()  # A namespace may have been added while the question waited.
        count = memory.forget(namespace, thread_id=thread, before=until)
        left = sizes()
    found = {name: gone for name, size in found.items() if (gone := size - left.get(name, 0)) > 0}
    advice = "Check the id." if until is None else "Nothing there is that old."
    advice = "Run compact to take the text off the disk." if count else advice
    text = "\n".join(
        [f"Erased {counted(count, 'record')} of {what}. {advice}", *reports.namespaces(found)]
    )
    terminal.report({"erased": count, "namespaces": list(found)}, text, as_json=as_json)


@app.command()
def compact(store: Store, collection: Collection = None) -> None:
    """Rewrite a folder, so that erased text is off the disk."""
    from .arguments import Place

    with Place(store, collection).open() as memory, terminal.progress_bar("Compacting"):
        memory.compact()
    terminal.note("Compacted.")


@app.command()
def reindex(
    store: Store,
    embeddings: Annotated[
        str, Option(metavar="NAME", help="A fastembed model, provider:name, or FILE.py:NAME.")
    ],
    collection: Collection = None,
) -> None:
    """Embed the whole store again with another embedder."""
    from .arguments import Place

    with terminal.progress_bar("Embedding") as advance:
        Place(store, collection, embeddings).reindex(advance)
    terminal.note(f"Reindexed. From now on, open the store with the embedder {embeddings}.")


@app.command()
def evolve(
    store: Store,
    model: Annotated[str | None, Option("--model", metavar="MODEL", help=MODEL_HELP)] = None,
    user: Annotated[
        str | None, Option("--user", metavar="ID", help="One user's notes. By default, everyone's.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only estimate the cost.")] = False,
    redo: Annotated[bool, Option("--redo", help="Also the notes that an LLM has read.")] = False,
    llm_budget: Budget = None,
    embeddings: Embeddings = None,
    collection: Collection = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Have an LLM read the notes that none has seen, after an estimate of the cost."""
    from ..store.amem_store import internals_of
    from . import tasks
    from .arguments import Place, chat_model

    if model is None and not dry_run:
        raise ValueError("Name the LLM with --model, or pass --dry-run for the estimate alone.")
    llm = chat_model(model) if model and not dry_run else None
    place, prefix = Place(store, collection, embeddings), _prefix(user)
    with place.open(embeds=not dry_run) as memory:
        forecast = internals_of(memory).forecast(prefix, redo=redo)
        expected = {"notes": forecast.notes, "estimate": forecast.total()._asdict()}
        if dry_run or not forecast.notes:
            terminal.report(expected, reports.forecast(forecast), as_json=as_json)
            return
        terminal.note(reports.forecast(forecast))
        if pending := memory.status().pending:
            terminal.note(f"It also finishes the store's {counted(pending, 'pending job')}.")
        if not yes:
            terminal.confirm("Go on?")
        memory.evolve(prefix, redo=redo)
    with place.open_working(llm, llm_budget=llm_budget) as memory:
        tasks.drain(memory)
        done = memory.status()
    terminal.report(expected | dataclasses.asdict(done), reports.work_done(done), as_json=as_json)
    tasks.require_finished(done)


@app.command()
def worker(
    store: Store,
    model: Annotated[
        str,
        Option(
            "--model",
            metavar="MODEL",
            help=f"{MODEL_HELP} Or none, to finish the jobs without an LLM.",
        ),
    ],
    drain: Annotated[bool, Option("--drain", help="Stop when no work is left.")] = False,
    retry_failed: Annotated[
        bool, Option("--retry-failed", help="Queue the failed jobs again first.")
    ] = False,
    evolve_after: Annotated[
        float | None,
        Option(metavar="SECONDS", help="How long a thread is idle before the LLM reads it."),
    ] = None,
    llm_budget: Budget = None,
    embeddings: Embeddings = None,
    collection: Collection = None,
    as_json: Json = False,
) -> None:
    """Do the store's background work until stopped."""
    from . import tasks
    from .arguments import Place, chat_model

    llm = None if model.lower() == "none" else chat_model(model)
    place = Place(store, collection, embeddings)
    with place.open_working(llm, llm_budget=llm_budget, evolve_after=evolve_after) as memory:
        if retry_failed:
            terminal.note(f"Queued {counted(memory.retry_failed(), 'failed job')} again.")
        if drain:
            tasks.drain(memory)
        else:
            with suppress(KeyboardInterrupt):
                terminal.note("Working. Press Ctrl-C to stop.")
                tasks.wait_for_ever()
        done = memory.status()
    terminal.report(dataclasses.asdict(done), reports.work_done(done), as_json=as_json)
    if drain:
        tasks.require_finished(done)


def _prefix(user: str | None) -> tuple[str, ...]:
    """A user's namespace. With no user, the prefix of every namespace."""
    from ..agent.identity import user_namespace

    return () if user is None else user_namespace(user)
