"""Markdown in which other people's text stays text, on GitHub, on GitLab and in a job's log.

Both forges look for mentions, references and addresses after they have parsed the Markdown, so backslashes
and entities do not stop them. They leave only code alone, and so whatever is not a plain word goes into code.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from urllib.parse import quote

from poolbench.progress import printable

_LINE_CHARS = 600
_BLOCK_CHARS = 1500
# Seven hexadecimal digits would refer to a commit, and a capital and a hyphen may begin a ticket's key.
_PLAIN_WORD = re.compile(
    r"\(?(?![0-9a-fA-F]{7})([A-Za-z]+|[a-z]+(-[a-z]+)+|[+-]?[0-9]{1,6}(,[0-9]{3})*(\.[0-9]{1,6})?%?)\)?[.,;:]?"
)
# At the start of a line: a quick action of GitLab, a workflow command of GitHub, or the end of the block.
_LINE_COMMAND = re.compile(r"^(\s*)(?=/|::|```)", re.MULTILINE)


def one_line(raw: str) -> str:
    """Return text as a line of bounded length that is safe in a job's log, though not yet in Markdown."""
    return _defused(" ".join(raw.split()), _LINE_CHARS)


def code(raw: str) -> str:
    """Return a name or a subject as inline code."""
    # A longer delimiter would keep the backticks, but GitHub's parser takes none longer than 80.
    inner = one_line(raw).replace("`", "'")
    return f"`{inner}`" if inner else ""


def text(raw: str) -> str:
    """Return a sentence that may hold other people's words. Put it after a heading's or a bullet's mark."""
    parts = []
    for is_plain, words in groupby(one_line(raw).split(), lambda word: bool(_PLAIN_WORD.fullmatch(word))):
        phrase = " ".join(words)
        stem = phrase[:-1] if phrase[-1] in ".,;:" else phrase
        parts.append(phrase if is_plain else code(stem) + phrase.removeprefix(stem))
    return re.sub(r"^([0-9]+)([.)])", r"\1\\\2", " ".join(parts))  # Or it would begin a list.


def block(raw: str) -> str:
    """Return an error or a command as a block of code."""
    inner = _LINE_COMMAND.sub(r"\1· ", _defused("\n".join(raw.splitlines()), _BLOCK_CHARS))
    return f"```text\n{inner}\n```"


def link(label: str, url: str) -> str:
    """`label` is Markdown."""
    return f"[{label}]({quote(url, safe=':/?=&%#+,~')})"


def row(cells: Iterable[str]) -> str:
    """Return a line of a table. The cells are Markdown, from `code` or `text`."""
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def table_head(words: Sequence[str], figures: Sequence[str] = ()) -> str:
    """Return a table's first two lines. Columns of figures come last, and are set to the right."""
    return row([*words, *figures]) + "\n" + row([*[":--"] * len(words), *["--:"] * len(figures)])


def inert_in_logs(document: str) -> str:
    """Return HTML or XML that means the same, and holds no workflow command."""
    return document.replace("##[", "##&#91;").replace("::", ":&#58;")


def _shortened(raw: str, most: int) -> str:
    """Keep both ends, as the end of a traceback holds the cause."""
    return raw if len(raw) <= most else f"{raw[: most // 2]}…{raw[-most // 2 + 1 :]}"


def _defused(raw: str, most: int) -> str:
    shown = _shortened(raw, most)
    if not shown.isprintable():
        shown = _shortened(printable(shown), most)
    # GitHub's runner obeys the older form of a workflow command anywhere in a line.
    return shown.replace("##[", "## [")
