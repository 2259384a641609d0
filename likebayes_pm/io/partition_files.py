"""The partition files of RAxML and IQ-TREE."""

from likebayes_pm.core.errors import InputError
from likebayes_pm.io.nexus import commands, is_nexus, unquoted
from likebayes_pm.io.text import FilePath, read_text


def read_partitions(path: FilePath) -> dict[str, str]:
    """Each partition's ranges of sites, from lines such as ``DNA, gene = 1-300`` or from NEXUS charsets.

    The models that the file names are not read.
    """
    text, partitions = read_text(path, 2**24), {}
    if is_nexus(text):
        entries = [command.body for command in commands(text, path) if command.name == "charset"]
    else:
        entries = [line for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]
    for entry in entries:
        title, equals, ranges = entry.partition("=")
        name = unquoted(title.rpartition(",")[2].strip())
        if not (equals and name) or name in partitions:
            raise InputError(
                f"{path} has the entry {entry.strip()[:60]!r}. Give each partition a name of its own and "
                "its sites, as in 'DNA, gene = 1-300'."
            )
        partitions[name] = ranges
    if not partitions:
        raise InputError(f"{path} has no partitions. Write one a line, as in 'DNA, gene = 1-300'.")
    return partitions
