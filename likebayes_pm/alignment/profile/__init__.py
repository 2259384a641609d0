"""Plan 7 profile HMMs.

- The fixed `Profile` is in `plan7`. `build` estimates one from the `columns` of an alignment under `priors`,
  and `baum_welch` from unaligned sequences. `pssm` is the gapless case.
- `search` scores sequences in `local` mode, with `evalues` and `domains`. `align` aligns them.
- `model` is the PyMC factory, built from `distribution`.
"""
