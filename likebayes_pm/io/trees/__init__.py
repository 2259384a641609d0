"""The `tree` type, its Newick and NEXUS files (`newick`), `samples` of trees, and PHAST's models (`phast`)."""
