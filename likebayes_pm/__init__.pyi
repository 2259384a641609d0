from . import alignment as alignment
from . import counts as counts
from . import extend as extend
from . import hmm as hmm
from . import inference as inference
from . import io as io
from . import markov as markov
from . import networks as networks
from . import phylo as phylo
from . import results as results
from .alignment import *  # noqa: F403
from .cli import *  # noqa: F403
from .core import *  # noqa: F403
from .counts import *  # noqa: F403
from .hmm import *  # noqa: F403
from .inference import *  # noqa: F403
from .io import *  # noqa: F403
from .markov import *  # noqa: F403
from .networks import *  # noqa: F403
from .phylo import *  # noqa: F403
from .results import *  # noqa: F403

__version__: str
