"""Users' text, made safe to show."""

import sys


def printable(text: str, limit: int | None = None) -> str:
    """On one line, with control characters spelled out, and cut in the middle to fit a limit."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
    if limit is None or len(text) <= limit:
        return text
    return f"{text[: limit // 2]}...{text[3 - limit // 2 :]}"


def is_terminal() -> bool:
    """Whether a person is likely to be watching the standard error stream."""
    return bool(getattr(sys.stderr, "isatty", bool)())
