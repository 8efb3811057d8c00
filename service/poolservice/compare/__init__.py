"""Build comparisons: choose what to compare, ask the analysis, and put the answer into words."""
