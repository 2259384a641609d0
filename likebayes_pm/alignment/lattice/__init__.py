"""Dynamic programming for pair and profile HMMs: forward, Viterbi, backward and posterior decoding."""
