"""Rewrites of the graph, which stay at the graph stage."""
