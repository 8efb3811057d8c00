"""Keeps the job's secrets out of what measured code says, which is stored, shown and posted."""

import os

_VARIABLES = (
    "POOLBENCH_TOKEN",
    "POOLBENCH_DB",  # Either URL may hold a password.
    "POOLBENCH_REPOSITORY",
    "GITHUB_TOKEN",
    "GITLAB_TOKEN",
    "CI_JOB_TOKEN",
)
_SHORTEST = 8  # Less is a placeholder, and would blank out parts of words.


def masked(text: str) -> str:
    """An error may quote its process's variables, and no forge masks a comment, a file or a stored run."""
    for name in _VARIABLES:
        if len(secret := os.environ.get(name, "").strip()) >= _SHORTEST:
            text = text.replace(secret, "***")
    return text
