"""Exact inference in discrete networks. Start at `layout`, which calls the rest.

`families` indexes the tables, `elimination` orders the nodes, `cliques` builds the junction tree, and
`propagation` passes its messages.
"""
