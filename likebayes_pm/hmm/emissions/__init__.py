"""What the hidden states emit.

``base`` has the interface, ``families`` the built-in emissions and ``custom`` a user's own. ``priors`` adds their
parameters to a model. ``ops`` wraps the kernels: tables of densities, and a forward pass of its own for one
normal variable.
"""
