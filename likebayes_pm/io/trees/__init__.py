"""The `tree` type, its Newick and NEXUS files (`newick`), and PHAST's models of a tree (`phast`)."""
