"""Every public function and command, on small and large inputs, cold and warm: ``python -m benchmarks sweep``.

A workload is a short script that makes inputs of a given size and hands each call to a `Clock`.
"""
