"""To be written."""


def rank(*args):
    raise NotImplementedError
