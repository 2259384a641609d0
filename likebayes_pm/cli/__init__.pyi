from .model_catalogue import catalogue as catalogue
from .tree_options import rival_phylogenies as rival_phylogenies
