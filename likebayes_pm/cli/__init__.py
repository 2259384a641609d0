"""The catalogue of models and the ``likebayes`` command.

`app` is the entry point, and each module of `commands` is one command. `model_catalogue` loads a file's
``build``, whose arguments `options` turns into options beside those in `settings`. `running` and `batching` do
the work of ``run`` and ``batch``, and are imported only then, since they are slow to import.
"""

from likebayes_pm.core.namespaces import public_names

__getattr__, __dir__, __all__ = public_names(__name__, __file__)
