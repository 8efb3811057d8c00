"""Numbers in, verdicts out. Pure functions: no database, clock or GPU. docs/verdicts.md gives the rules."""
