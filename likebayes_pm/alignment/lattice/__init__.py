"""Dynamic programming on the lattice that pair and profile HMMs share.

`forward` has the forward and Viterbi recursions, `backward` the posterior probabilities and expected counts,
`traceback` the best and sampled paths, and `decoding` the maximum expected accuracy alignment.
"""
