"""Rows padded to a few widths, so that any function can run on each whole row.

A *bucket* holds rows of similar length as one array of shape `[count, width, ...]`. Each of its
`count` *places* holds one padded row, or is unused. A *plan* lists each bucket's width and count.
"""
