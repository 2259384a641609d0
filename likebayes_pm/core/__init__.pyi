from .bundled import example_data as example_data
from .errors import InputError as InputError
from .errors import LikebayesError as LikebayesError
from .errors import ModelError as ModelError
from .errors import ReliabilityWarning as ReliabilityWarning
from .factory.priors import RootInverseGamma as RootInverseGamma
from .factory.priors import UniformOdds as UniformOdds
