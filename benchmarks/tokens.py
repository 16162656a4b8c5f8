"""Compare the default token counter with real tokenisers."""

import argparse
import inspect
import random
import uuid
from pathlib import Path

from langgraph_amem.recall.tokens import count_tokens

from .datasets import load_beam, load_locomo
from .measures import token_counter
from .tables import markdown

TOKENISERS = (
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-bert/bert-base-uncased",
    "FacebookAI/xlm-roberta-base",
)
PIECE_CHARS = 2_000  # about a small block
MAX_PIECES = 100


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tokens", description=__doc__)
    parser.add_argument("--locomo", type=Path, metavar="FILE")
    parser.add_argument("--beam", type=Path, metavar="FOLDER")
    parser.add_argument("files", type=Path, nargs="*", help="UTF-8 texts of your own")
    options = parser.parse_args()
    texts = _generated() | {path.name: path.read_text("utf-8") for path in options.files}
    if options.locomo:
        turns = [turn for each in load_locomo(options.locomo) for turn in each.turns]
        texts["LoCoMo messages"] = "\n".join(f"{turn.speaker}: {turn.text}" for turn in turns)
    if options.beam:
        turns = [turn for each in load_beam(options.beam) for turn in each.turns]
        texts["BEAM messages"] = "\n".join(turn.text for turn in turns)
    header = ["Estimate / real", *(name.split("/")[1] for name in TOKENISERS), "Lowest"]
    print(markdown([header, *([name, *_ratios(text)] for name, text in texts.items() if text)]))


def _generated() -> dict[str, str]:
    chance = random.Random(0)
    return {
        "Python": inspect.getsource(argparse),
        "UUIDs": " ".join(str(uuid.UUID(int=chance.getrandbits(128))) for _ in range(500)),
        "hex": " ".join(chance.randbytes(20).hex() for _ in range(500)),
        "emoji": " ".join(chr(chance.randrange(0x1F300, 0x1F650)) for _ in range(4_000)),
    }


def _ratios(text: str) -> list[str]:
    """The ratio over all pieces for each tokeniser, then the lowest for any piece and tokeniser."""
    pieces = [text[at : at + PIECE_CHARS] for at in range(0, len(text), PIECE_CHARS)]
    pieces = pieces[:: max(1, len(pieces) // MAX_PIECES)]
    estimates = list(map(count_tokens, pieces))
    real = [[max(1, token_counter(name)(piece)) for piece in pieces] for name in TOKENISERS]
    lowest = min(e / r for counts in real for e, r in zip(estimates, counts, strict=True))
    return [f"{ratio:.2f}" for ratio in (*(sum(estimates) / sum(r) for r in real), lowest)]


if __name__ == "__main__":
    main()
