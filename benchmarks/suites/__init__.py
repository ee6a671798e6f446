"""One module a topic. Each has `run(race)`, which yields the lines of its table."""
