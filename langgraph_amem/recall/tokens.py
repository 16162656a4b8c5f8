"""The default token counter: an estimate that errs high and needs no vocabulary."""

import math
import operator
import re
import string

_BYTE_CLASSES = {
    b"a": string.ascii_lowercase.encode(),
    b"A": string.ascii_uppercase.encode(),
    b"0": string.digits.encode(),
    b" ": b" ",
    b"\n": b"\n",
    b"C": b"\xd0\xd1",  # the first byte of a Cyrillic letter
    b"+": bytes(range(0x80, 0xC0)),  # any later byte of a character
}
_CLASS_OF_BYTE = b"".join(
    next((name for name, members in _BYTE_CLASSES.items() if byte in members), b".")
    for byte in range(256)
)

# Hundredths of a token for each run of byte classes, fitted to stay above the dearest of the
# tokenisers named in docs/recall.md.
_COSTS = {
    # No byte-level tokeniser spends more than a token on a byte. Digits, punctuation, CJK and
    # emoji come close to that.
    b"0": 100,
    b".": 100,
    b"+": 100,
    b"\n": 100,
    b"C": 50,
    b"..": -40,  # runs of punctuation merge
    # An English word is about one token, whatever its length.
    b"a": 10,
    b"A": 50,
    b" ": 15,
    b" a": 55,
    b" A": 20,
    b".a": 85,
    b"+a": 100,
    b"\na": 70,
    b"\nA": 130,
    b"a" * 12: 200,
    # Indentation, and the changes of class that break up hex, base64 and camelCase.
    b"  ": 165,
    b"a0": 70,
    b"0a": 70,
    b"A0": 40,
    b"0A": 40,
    b"aA": 170,
}

# Accents mark a line as not English, and an English vocabulary cuts its words into pieces.
_ACCENTED_LETTER = re.compile("[À-ž]")
_ACCENTED_LINE_COST = 20


def count_tokens(text: str) -> int:
    """Estimate how many tokens `text` takes, erring high."""
    classes = b"\n" + text.encode(errors="replace").translate(_CLASS_OF_BYTE)
    hundredths = sum(map(operator.mul, _COSTS.values(), map(classes.count, _COSTS))) - _COSTS[b"\n"]
    if not text.isascii():
        accented = filter(_ACCENTED_LETTER.search, text.split("\n"))
        hundredths += _ACCENTED_LINE_COST * sum(map(len, accented))
    return math.ceil(hundredths / 100)
