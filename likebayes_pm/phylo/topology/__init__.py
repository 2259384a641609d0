"""The topology as a variable, and what its search and its sampler share.

`model`, `mixed_model` and `distribution` make the PyMC model, which `routes` hands to the search or the sampler as
a `tree_model`. That divides the data into `parts`. Each has a tree of `half_edges` in a `workspace`, and `spr`
moves rearrange them together, as one `partitioned_tree`. `known_tree` puts the model on the tree that was found.
"""
