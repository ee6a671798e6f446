"""The declaration of each kernel, with its derivatives and the function that calls it.

A derivative is written with these same kernels, so derivatives of any order follow. It masks the
padding before it multiplies, because a zero cotangent times NaN would be NaN.
"""
