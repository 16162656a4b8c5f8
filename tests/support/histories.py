"""The sample exports, and what they hold."""

from datetime import UTC, datetime
from pathlib import Path

SAMPLES = Path(__file__).parents[1] / "samples"
MOVED, CAT = datetime(2024, 3, 25, 14, 30, tzinfo=UTC), datetime(2024, 4, 2, 9, tzinfo=UTC)


def said(content, role="user", **fields):
    return {"role": role, "content": content, **fields}
