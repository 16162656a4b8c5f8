"""Import these from `calls`."""

from ..calls import remaining, within

__all__ = ["remaining", "within"]
