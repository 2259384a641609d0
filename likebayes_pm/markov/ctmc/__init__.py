"""Continuous-time Markov chains seen at visits: multi-state models of panel data.

``visits`` reads the table and ``model`` is the factory. ``distribution`` has the densities and simulators, over
``kernels``, and ``likelihood`` is what the inference routes see. ``hazard_ratios`` reports the covariates' effects.
"""
