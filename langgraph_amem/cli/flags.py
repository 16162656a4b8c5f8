"""The flags that several commands share."""

from typing import Annotated

from typer import Option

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

MODEL_HELP = "A chat model, as provider:name or FILE.py:NAME."
DEFAULT_MAX_TOKENS = 1500
