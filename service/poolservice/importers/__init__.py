"""Other tools' result files as runs.

files -> `sources` -> `recognition` -> a module of `formats` -> `drafts` -> `building` -> `batch` -> `storing`
"""
