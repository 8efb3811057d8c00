"""A model of what green means, and a state machine that holds the product to it.

facts        commits and runs                   product   the real server, `report` and a webhook
rules        docs/verdicts.md, rewritten        checks    what must agree after each step
alert_rules  docs/alerts.md, rewritten          machine   the steps that people and CI jobs take

The first three know nothing of the product. Keep it so: they are the second opinion.
"""
