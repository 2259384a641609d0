"""Structure learning: scores of graphs, the search for the best, and the posterior over graphs."""
