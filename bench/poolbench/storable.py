"""Makes text from kernels and from git fit a run document, so that no text can cost a measured run."""

import zlib

from poolservice.limits import NAME_CHARS


def storable_text(text: str) -> str:
    """Spell out NUL and bytes that are not UTF-8, which no database holds."""
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def storable_name(name: str) -> str:
    """A name that is too long ends in a checksum, so that two with the same start stay apart."""
    name = storable_text(name)
    if len(name) <= NAME_CHARS:
        return name
    checksum = f"-{zlib.crc32(name.encode()):08x}"
    return name[: NAME_CHARS - len(checksum)] + checksum
