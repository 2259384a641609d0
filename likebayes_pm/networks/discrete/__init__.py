"""Discrete networks: their probability tables, queries, Gibbs sampling and likelihood."""
