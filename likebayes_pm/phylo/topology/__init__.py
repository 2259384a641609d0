"""The topology as a random variable: its model, sampler, summaries and evidence."""
