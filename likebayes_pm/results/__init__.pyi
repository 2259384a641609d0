from .batch import run_batch as run_batch
from .storage import load as load
from .storage import save as save
