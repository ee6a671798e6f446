"""To be written."""


def take(*args):
    raise NotImplementedError
