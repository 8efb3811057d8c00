"""Numbers in, verdicts out. Pure functions: no database, clock or GPU.

docs/verdicts.md gives the rules for comparisons, and docs/alerts.md those for histories.
"""

from poolservice.analysis.changes import change_points

__all__ = ["change_points"]
