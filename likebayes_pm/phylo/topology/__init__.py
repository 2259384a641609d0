"""The topology as a variable, and what its search and its sampler share.

`model` and `distribution` make the PyMC model, which `routes` hands to the search or the sampler as a
`packed_model`. They rearrange a tree of `half_edges` by `spr` moves, in the arrays of a `workspace`.
"""
