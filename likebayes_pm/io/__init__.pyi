from .fasta import iter_fasta as iter_fasta
from .fasta import read_fasta as read_fasta
from .tables import read_table as read_table
from .tables import write_table as write_table
