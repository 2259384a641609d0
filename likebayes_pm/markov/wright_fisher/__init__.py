"""Selection and drift in a Wright-Fisher population.

``samples`` reads the table and ``model`` is the factory. ``distribution`` has the density and the simulator, and
``likelihood`` is what the inference routes see. ``generation_kernels`` builds one generation's matrix, and
``kernels`` runs the forward algorithm over it. ``fixation`` answers questions at known parameter values.
"""
