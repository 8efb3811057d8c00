"""Keeps the job's secrets from measured code and builds, and out of what is stored, shown and posted."""

import ctypes
import os
from collections.abc import Mapping

_TOKENS = (
    "POOLBENCH_TOKEN",
    "RAY_AUTH_TOKEN",
    *("GITHUB_TOKEN", "GH_TOKEN", "GITHUB_ENTERPRISE_TOKEN", "GH_ENTERPRISE_TOKEN"),
    *("ACTIONS_RUNTIME_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"),
    *("GITLAB_TOKEN", "CI_JOB_TOKEN", "CI_JOB_JWT", "CI_JOB_JWT_V2"),
    *("CI_REGISTRY_PASSWORD", "CI_DEPLOY_PASSWORD", "CI_DEPENDENCY_PROXY_PASSWORD"),
)
_URLS = ("POOLBENCH_DB", "POOLBENCH_REPOSITORY", "CI_REPOSITORY_URL")  # Each may hold a password.
_PASSWORDS = ("PGPASSWORD", "PGPASSFILE", "PGSERVICEFILE", "PGSSLKEY", "POSTGRES_PASSWORD")
_PR_SET_DUMPABLE = 4
_SHORTEST = 8  # Less is a placeholder, and would match parts of words.


def without_secrets(environment: Mapping[str, str]) -> dict[str, str]:
    """Any variable that repeats a token goes too. Not so for a password, which may be a word in PATH."""
    tokens = _values(_TOKENS)
    return {
        name: value
        for name, value in environment.items()
        if name not in (*_TOKENS, *_URLS, *_PASSWORDS) and not any(token in value for token in tokens)
    }


def hide_own_secrets() -> None:
    """Keep other processes of the same user from reading this one's variables and memory through /proc."""
    if _values((*_TOKENS, *_URLS, *_PASSWORDS)):
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, *map(ctypes.c_ulong, (0, 0, 0, 0)))


def masked(text: str) -> str:
    """Code may still find a secret in a file and quote it, and no forge masks a comment or a stored run."""
    for secret in _values((*_URLS, *_TOKENS)):
        text = text.replace(secret, "***")
    return text


def _values(names: tuple[str, ...]) -> list[str]:
    return [value for name in names if len(value := os.environ.get(name, "").strip()) >= _SHORTEST]
