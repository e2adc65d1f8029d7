"""The HTML report."""

from ._page import report

__all__ = ["report"]
