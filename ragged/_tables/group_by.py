"""To be written."""


def group_by(*args):
    raise NotImplementedError
