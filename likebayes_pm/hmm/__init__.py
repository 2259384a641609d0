"""Hidden Markov models.

``model.py`` is the factory. It reads the data with ``observations.py``, ``series.py`` and ``per_step.py``, and
keeps their ``places.py``. It builds the chain with ``transitions.py``, ``gaps.py`` and the ``emissions/``, for the
``distribution.py``.
``likelihood.py`` is what the inference
routes see; it reads the model through ``arrays.py`` and runs Baum-Welch in ``fitting/``. ``decoding.py``,
``forecast.py`` and ``plots.py`` ask questions of a fitted model. ``cpg/`` finds CpG islands. The forward
algorithm itself is in `likebayes_pm.markov.forward`.
"""

from likebayes_pm.core.namespaces import public_names

__getattr__, __dir__, __all__ = public_names(__name__, __file__)
