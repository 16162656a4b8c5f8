"""A local, read-only web page that shows what a store remembers."""

from .server import Inspector, serve_inspector

__all__ = ["Inspector", "serve_inspector"]
