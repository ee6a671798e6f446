"""To be written."""


def whole(*args):
    raise NotImplementedError
