"""To be written."""


def shift(*args):
    raise NotImplementedError


def fill_forward(*args):
    raise NotImplementedError
