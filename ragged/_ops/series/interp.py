"""To be written."""


def interp(*args):
    raise NotImplementedError
