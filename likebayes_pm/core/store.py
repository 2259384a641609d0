from likebayes_pm._backend.graphs import compiling as tidy_sources  # noqa: F401  # MOVED
