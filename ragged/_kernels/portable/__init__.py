"""Each kernel in plain JAX, for one member of a batch. These forms run on any platform.

JAX never differentiates them, because `rules/` gives the derivatives. Apart from attention, each
takes linear time or that of a sort, and none loops over the elements one by one. Where a CPU and an
accelerator need different steps, a form asks `on_accelerator()`.
"""
