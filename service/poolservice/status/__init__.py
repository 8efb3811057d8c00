"""What stands against a branch. docs/verdicts.md gives the rules.

track     one machine's commits, and what it measured at each     levels    each case's times along them
standing  the bad news that no later evidence has cleared         pulse     when each machine last reported
branch    joins these with alerts and decisions
"""

from poolservice.status.branch import branch_status, known_status

__all__ = ["branch_status", "known_status"]
