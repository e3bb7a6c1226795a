"""One renderer per format, each from results alone. story.py holds what they all tell."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dcell_audit.core.results import Results

_MODULES = {
    "text": "terminal",
    "json": "json_report",
    "markdown": "markdown",
    "junit": "junit",
    "html": "html_page",
}


def render(audit: "Results", format: str) -> str:
    """The audit as "text", "json", "markdown", "junit" or "html"."""
    text: str = import_module(f"{__name__}.{_MODULES[format]}").render(audit)
    return text
