"""Links to commits. Each forge spells them its own way, and the host's name tells which one it is."""

from urllib.parse import urlsplit


def commit_url(repository: str | None, sha: str | None) -> str | None:
    if not (repository and sha):
        return None
    parts = urlsplit(repository := repository.removesuffix(".git"))
    if "gitlab" in parts.netloc.lower():
        return f"{repository}/-/commit/{sha}"
    if "bitbucket" in parts.netloc.lower():
        return f"{repository}/commits/{sha}"
    # GitHub, and the best guess for any other host.
    return f"{repository}/commit/{sha}"
