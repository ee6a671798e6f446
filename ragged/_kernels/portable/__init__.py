"""Each kernel in plain JAX, for one member of a batch. These forms run on any platform.

JAX never differentiates them. Their work is linear in the data, or that of a sort, and none
takes one sequential step per element. Where a CPU and an accelerator need different steps, a form
asks `on_accelerator()`.
"""
