"""One module per topic. Each has `run(race)`, which yields the lines of its table.

A module's docstring is the title and the introduction of that table in the manual.
"""
