"""The operations on a `Ragged`, one file per topic.

A public function checks its arguments, and then calls a jitted function of arrays.
"""
