"""To be written."""


def discounted_cumsum(*args):
    raise NotImplementedError
