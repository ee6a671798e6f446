"""To be written."""


def ungroup(*args):
    raise NotImplementedError
