"""Import these from `calls`."""

from ..calls import Breaker
from ..calls import UnavailableError as NoAnswerError

__all__ = ["Breaker", "NoAnswerError"]
