"""The latent class model. `model` holds the factory."""
