"""To be written."""


def rolling(*args):
    raise NotImplementedError
