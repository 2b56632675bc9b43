"""Text that is spelled in slightly different ways."""

import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable

from lossreg.errors import warn

_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\ufeff"))
_FULL_STOPS = ".\u3002"
_MOST_NAMED = 5


def tidy(text: str) -> str:
    """Without padding, with one plain space between words, and with accents in one encoding."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


def is_blank(value: object) -> bool:
    return isinstance(value, str) and not tidy(value)


def folded(text: str) -> str:
    """The same for texts that differ only in letter case, width, padding or a final full stop."""
    return tidy(unicodedata.normalize("NFKC", text)).casefold().rstrip(_FULL_STOPS)


def warn_of_look_alikes(levels: Iterable[Hashable], what: str) -> None:
    spellings = defaultdict(list)
    for level in levels:
        if isinstance(level, str):
            spellings[folded(level)].append(level)
    alike = [" and ".join(map(repr, each)) for each in spellings.values() if len(each) > 1]
    if alike:
        more = "; ..." if len(alike) > _MOST_NAMED else ""
        warn(
            f"{what} has levels that differ only in letter case, width, padding or a final full "
            f"stop: {'; '.join(alike[:_MOST_NAMED])}{more}. They are fitted as different levels. "
            "If they mean the same, give them one spelling."
        )
