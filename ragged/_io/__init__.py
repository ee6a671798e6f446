"""Conversions to and from Python lists and other libraries.

An optional library is imported only when a call needs it.
"""
