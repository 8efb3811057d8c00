"""Suites, measuring, git and the command line. Only the worker imports torch."""
