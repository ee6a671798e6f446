"""Cutting data into batches of one shape, and spreading it over devices. It runs on the host."""
