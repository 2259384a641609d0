"""The site-repeat schedule of a pruning pass: the distinct partial likelihoods, and what each is made from.

Columns that agree on the tips of a subtree share that subtree's partial likelihood, so it is computed once.
The schedule depends on the alignment and the topology alone. It is one int32 vector, so that it can be the
input of an Op: a header, and then these sections.

=============  ==============================================================================================
site patterns  the pattern (distinct column) of each site
counts         the number of sites with each pattern
joins          for each join, the first row of its branch's matrix, and the join above it
blocks         for each block of patterns: its partition, its first pattern and its first lasting row; for
               each join, the rows at which it starts and stops, where its pairs are, and the first join of
               its stage; then the pairs, two rows for each row. The last join is the root, which has one
               row for each pattern
groups         the group of each branch, which picks its rate matrix
sums           pairs of a row for an ambiguous tip and a row to add to it
=============  ==============================================================================================

Row 0 is all ones, the partial likelihood of missing data. The identity matrix follows, then each branch's
matrix, then the ambiguous tips, then the joins. Blocks are sized so that their rows stay in the processor's cache.

A large tree would leave blocks too narrow for patterns to repeat. Its joins are taken in *stages* instead, which
all use the same rows; only a join whose parent is in a later stage has *lasting* rows. The reverse pass computes
each stage again, which costs less than fetching it from memory.
"""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel
from likebayes_pm.core.simd import element
from likebayes_pm.markov.matrices.blocks import padded

# The entries of the header, of a block's header, and of one join in a block. Each last name is their number.
SITES, PATTERNS, STATES, JOINS, BRANCHES, GROUPS, BLOCKS, WIDEST, MAX_ROWS, FIRST_ROW, SUMS, HEADER = range(
    12
)
PART, FIRST_PATTERN, LASTING, BLOCK_HEADER = range(4)
START, STOP, PAIRS, STAGE, PER_JOIN = range(5)

_MIN_BLOCK_WIDTH = 32  # patterns in a block
_MAX_BLOCK_CODES = 2**23  # patterns times taxa
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # for Fibonacci hashing


def site_patterns(schedule: NDArray) -> NDArray:
    """The pattern of each site."""
    return schedule[HEADER : HEADER + schedule[SITES]]


@inner_kernel
def matrix_row(branch: int, size: int) -> int:
    """Where a branch's matrix starts. Branch -1 has no length."""
    return 1 + (branch + 1) * size


@inner_kernel
def joins_start(schedule: NDArray) -> int:
    return HEADER + element(schedule, SITES) + element(schedule, PATTERNS)


@inner_kernel
def _table_bits(entries: int) -> int:
    bits = 2
    while 1 << bits < 2 * entries:
        bits += 1
    return bits


@inner_kernel
def _slot(key: int, bits: int) -> np.int64:
    return np.int64((np.uint64(key) * _MIXER) >> np.uint64(64 - bits))


@kernel
def distinct_columns(alignment: NDArray, parts: NDArray) -> tuple[NDArray, NDArray]:
    """The pattern of each site, and one site for each pattern. Patterns are grouped by partition."""
    sites, taxa = alignment.shape
    bits = _table_bits(sites)
    table = np.zeros(1 << bits, np.int32)  # a hash table with linear probing
    patterns, examples = np.empty(sites, np.int32), np.empty(sites, np.int32)
    for site in range(sites):
        if parts[site] < 0:
            raise ValueError("A site has a negative partition. Number the partitions from 0.")
    count, following = 0, 0
    while following < 2**31:  # one pass for each partition, which also finds the next
        before, part, following = count, following, 2**31
        for site in range(sites):
            if parts[site] != part:
                following = min(following, parts[site]) if parts[site] > part else following
                continue
            key = part
            for taxon in range(taxa):
                key = key * 1000003 + alignment[site, taxon]
            slot = _slot(key, bits)
            while table[slot] > before:  # a slot holds its pattern plus one
                other, taxon = examples[table[slot] - 1], 0
                while taxon < taxa and alignment[site, taxon] == alignment[other, taxon]:
                    taxon += 1
                if taxon == taxa:
                    break
                slot = (slot + 1) & ((1 << bits) - 1)
            if table[slot] <= before:
                examples[count] = site
                count += 1
                table[slot] = count
            patterns[site] = table[slot] - 1
    return patterns, examples[:count]


@inner_kernel
def _tip_rows(rows: NDArray, joins: NDArray, meanings: NDArray, row: int, sums: NDArray) -> tuple[int, int]:
    """Replace each 1 of ``rows`` (taxon by code) by the row of that tip and code; return the next row and sum."""
    states, count = meanings.shape[1], 0
    for taxon in range(len(rows)):
        matrix = matrix_row(np.int64(joins[taxon, 2]), padded(states))
        for code in range(len(meanings)):
            if rows[taxon, code] == 0:
                continue
            before = count
            for state in range(states):
                if meanings[code, state]:
                    sums[count], sums[count + 1] = row, matrix + state
                    count += 2
            if count - before == 2 * states:  # missing data
                rows[taxon, code], count = 0, before
            elif count - before == 2:  # one state, so a row of the branch's matrix
                rows[taxon, code], count = sums[before + 1], before
            else:
                rows[taxon, code], row = row, row + 1
    return row, count


@inner_kernel
def _schedule_block(
    ids: NDArray,
    width: int,
    joins: NDArray,
    schedule: NDArray,
    at: int,
    table: NDArray,
    share: bool,
    max_rows: int,
) -> int:
    """Write a block of one stage at ``schedule[at]``, given its tips' rows; return where it ends.

    Give up with -1 past ``max_rows`` rows, unless the block is too narrow to halve.
    """
    taxa, row, bits = (len(joins) + 1) // 2, element(schedule, FIRST_ROW), _table_bits(width)
    pairs = at + BLOCK_HEADER + PER_JOIN * (taxa - 1) - 2 * row
    for slot in range(1 << bits):
        table[slot] = 0
    for node in range(taxa, len(joins)):
        start, entry = row, at + BLOCK_HEADER + PER_JOIN * (node - taxa)
        for p in range(width):
            left, right = ids[joins[node, 0], p], ids[joins[node, 1], p]
            if share and node < len(joins) - 1:
                if left == 0 and right == 0:
                    ids[node, p] = 0
                    continue
                slot = _slot((np.int64(left) << 32) + right, bits)
                while table[slot] >= start and (
                    schedule[pairs + 2 * table[slot]] != left
                    or schedule[pairs + 2 * table[slot] + 1] != right
                ):
                    slot = (slot + 1) & ((1 << bits) - 1)
                if table[slot] >= start:
                    ids[node, p] = table[slot]
                    continue
                table[slot] = row
            ids[node, p], schedule[pairs + 2 * row], schedule[pairs + 2 * row + 1] = row, left, right
            row += 1
        schedule[entry + START], schedule[entry + STOP] = start, row
        schedule[entry + PAIRS], schedule[entry + STAGE] = pairs, 0
        if row - schedule[FIRST_ROW] > max_rows and width > max(_MIN_BLOCK_WIDTH, max_rows // 32):
            return -1
    schedule[at + LASTING] = row - width
    return pairs + 2 * row


@inner_kernel
def _stage_block(joins: NDArray, schedule: NDArray, at: int, max_rows: int, moved: NDArray) -> None:
    """Cut a block into stages of about ``max_rows`` rows, and move each join's rows to their new place."""
    taxa, first_row, entries = (len(joins) + 1) // 2, element(schedule, FIRST_ROW), at + BLOCK_HEADER
    stage, used, fullest = 0, 0, 0
    for j in range(taxa - 2):
        entry = entries + PER_JOIN * j
        if used >= max_rows:
            stage, used = j, 0
        used += schedule[entry + STOP] - schedule[entry + START]
        schedule[entry + STAGE], fullest = stage, max(fullest, used)
    schedule[entries + PER_JOIN * (taxa - 2) + STAGE] = stage
    temporary = first_row
    lasting = first_row + fullest + 4  # a join may write past its rows
    schedule[at + LASTING] = lasting
    for j in range(taxa - 1):
        entry, above = entries + PER_JOIN * j, element(schedule, joins_start(schedule) + 2 * j + 1)
        start, stop, pairs = (
            element(schedule, entry + START),
            element(schedule, entry + STOP),
            schedule[entry + PAIRS],
        )
        for side in range(2):
            child = joins[taxa + j, side] - taxa
            for row in range(start, stop if child >= 0 else start):
                if schedule[pairs + 2 * row + side]:
                    schedule[pairs + 2 * row + side] += moved[child]
        if schedule[entry + STAGE] == j:
            temporary = first_row
        if above >= 0 and schedule[entries + PER_JOIN * above + STAGE] == schedule[entry + STAGE]:
            moved[j], temporary = temporary - start, temporary + stop - start
        else:
            moved[j], lasting = lasting - start, lasting + stop - start
        schedule[entry + START], schedule[entry + STOP] = start + moved[j], stop + moved[j]
        schedule[entry + PAIRS] = pairs - 2 * moved[j]


@kernel
def make_schedule(
    alignment: NDArray, parts: NDArray, meanings: NDArray, joins: NDArray, max_rows: int, share: bool
) -> NDArray:
    """Schedule the pruning of ``alignment``, a site by taxon array of codes.

    ``parts`` is the partition of each site and ``meanings`` says which states each code allows. ``joins``
    has a row for each tip and then each join: its two children and the branch above it; a fourth column, if
    there is one, has that branch's group. A block gets about ``max_rows`` rows. Without ``share``, every join
    has one row for each pattern.
    """
    sites, taxa = alignment.shape
    codes, states = meanings.shape
    if len(joins) != 2 * taxa - 1 or len(parts) != sites:
        raise ValueError("The alignment needs one column for each tip, and a partition for each site.")
    patterns, examples = distinct_columns(alignment, parts)
    tip_rows, branches, ambiguous = np.zeros((taxa, codes), np.int32), 0, 0
    for site in examples:
        for taxon in range(taxa):
            if alignment[site, taxon] >= codes:
                raise ValueError("The alignment holds a code that its alphabet lacks.")
            tip_rows[taxon, alignment[site, taxon]] = 1
    for node in range(len(joins)):
        branches = max(branches, joins[node, 2] + 1)
    for code in range(codes):
        for state in range(states):
            ambiguous += meanings[code, state] != 0
    count, size = len(examples), padded(states)
    sums = np.empty(2 * taxa * ambiguous, np.int32)
    first_row, summands = _tip_rows(tip_rows, joins, meanings, matrix_row(branches, size), sums)

    # The header, the site patterns, their counts and the joins.
    blocks = count // _MIN_BLOCK_WIDTH + 1
    for p in range(1, count):
        blocks += parts[examples[p]] != parts[examples[p - 1]]
    length = (count + 1) * (2 * taxa + 1) + blocks * (BLOCK_HEADER + PER_JOIN * taxa)
    schedule = np.empty(HEADER + sites + length + branches, np.int32)
    schedule[STATES] = states
    schedule[SITES], schedule[PATTERNS], schedule[JOINS], schedule[BRANCHES] = (
        sites,
        count,
        taxa - 1,
        branches,
    )
    schedule[BLOCKS], schedule[WIDEST], schedule[MAX_ROWS], schedule[FIRST_ROW] = 0, 0, first_row, first_row
    for p in range(count):
        schedule[HEADER + sites + p] = 0
    for site in range(sites):
        schedule[HEADER + site] = patterns[site]
        schedule[HEADER + sites + patterns[site]] += 1
    at = HEADER + sites + count
    for node in range(taxa, len(joins)):
        schedule[at + 2 * (node - taxa)] = matrix_row(np.int64(joins[node, 2]), size)
        for side in range(2):
            if joins[node, side] >= taxa:
                schedule[at + 2 * (joins[node, side] - taxa) + 1] = node - taxa
    at += 2 * (taxa - 1)
    schedule[at - 1] = -1

    # The blocks, which are halved until their rows fit.
    widest = max(_MIN_BLOCK_WIDTH, min(count, _MAX_BLOCK_CODES // taxa))
    ids, table = np.zeros((len(joins), widest), np.int32), np.zeros(1 << _table_bits(widest), np.int32)
    first, moved = 0, np.empty(taxa, np.int32)
    while first < count:
        part, width = parts[examples[first]], 0
        while width < widest and first + width < count and parts[examples[first + width]] == part:
            for taxon in range(taxa):
                ids[taxon, width] = tip_rows[taxon, alignment[examples[first + width], taxon]]
            width += 1
        end = _schedule_block(ids, width, joins, schedule, at, table, share, max_rows)
        root = at + BLOCK_HEADER + PER_JOIN * (taxa - 2)
        if end >= 0 and schedule[root + START] - first_row > 2 * max_rows:
            _stage_block(joins, schedule, at, max_rows // 2, moved)
        # In a large polytomy most rows last.
        if end < 0 or (schedule[root + START] - first_row > 64 * max_rows and width > _MIN_BLOCK_WIDTH):
            widest = max(_MIN_BLOCK_WIDTH, (width + 1) // 2)
            continue
        schedule[at + PART], schedule[at + FIRST_PATTERN] = part, first
        schedule[BLOCKS] += 1
        schedule[WIDEST], schedule[MAX_ROWS] = (
            max(schedule[WIDEST], width),
            max(schedule[MAX_ROWS], schedule[root + START]),
        )
        at, first = end, first + width

    # The groups and the sums.
    schedule[GROUPS] = 1
    for branch in range(branches):
        schedule[at + branch] = 0
    for node in range(len(joins) if joins.shape[1] > 3 else 0):
        if joins[node, 2] >= 0:
            schedule[at + joins[node, 2]] = joins[node, 3]
            schedule[GROUPS] = max(schedule[GROUPS], joins[node, 3] + 1)
    at += branches
    schedule[SUMS] = at
    result = np.empty(at + summands, np.int32)
    for i in range(len(result)):
        result[i] = schedule[i] if i < at else sums[i - at]
    return result


@inner_kernel
def _same(a: NDArray, b: NDArray) -> bool:
    if a.shape != b.shape:
        return False
    differences = np.uint8(0)
    first, second = a.flat, b.flat
    for i in range(a.size):
        differences = np.uint8(differences | np.uint8(first[i] != second[i]))
    return differences == 0


@kernel
def current_schedule(
    alignment: NDArray,
    parts: NDArray,
    seen_alignment: NDArray,
    seen_parts: NDArray,
    schedule: NDArray,
    meanings: NDArray,
    joins: NDArray,
    max_rows: int,
    share: bool,
) -> NDArray:
    """``schedule`` if it was made for this very data, else a new one."""
    if len(schedule) and _same(alignment, seen_alignment) and _same(parts, seen_parts):
        return schedule
    return make_schedule(alignment, parts, meanings, joins, max_rows, share)
