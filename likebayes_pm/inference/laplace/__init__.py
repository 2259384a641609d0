"""Laplace's approximation, which integrates the latent variables out of a likelihood.

1. `predictors` splits the joint density at its linear predictors.
2. `sparsity` finds which entries of a Jacobian can be other than zero, and colours its columns.
3. `hessian` puts the sparse Hessian of the latent variables together from those two, and `cholesky` factorises it.
4. `approximation` finds their mode, and gives the integral and its gradient.
5. `prediction` gives the errors of the predicted effects.
"""
