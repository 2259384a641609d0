"""Writers of the small files that the tests of counts read."""

import contextlib
import os

import bed_reader
import cyvcf2
import numpy as np

GENOTYPES = ["n_AA", "n_Aa", "n_aa"]
FUZZED = 25  # mutated copies of each file


def saved(tmp_path, data):
    if not isinstance(data, str):
        return data
    (tmp_path / "data.csv").write_text(data, newline="")
    return tmp_path / "data.csv"


def write_vcf(path, records, chrom="1", identifier="."):
    """``records`` holds an ALT and the calls of each variant."""
    samples = "\t".join(f"s{i}" for i in range(len(records[0][1])))
    lines = [
        "##fileformat=VCFv4.3",
        f"##contig=<ID={chrom}>",
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">',
        f"#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t{samples}",
    ]
    lines += [
        "\t".join([chrom, str(i), identifier, "A", alt, ".", ".", ".", "GT", *calls])
        for i, (alt, calls) in enumerate(records, 1)
    ]
    path.write_text("\n".join(lines) + "\n")
    return path


def write_bed(path, dosages, **properties):
    """Another library writes the file. ``dosages`` is sample by variant, and -127 is missing."""
    bed_reader.to_bed(path, dosages.astype(np.int8), properties, num_threads=1)
    return path


def fileset(folder, fam, bim, dosages):
    """``dosages`` has a row for each variant."""
    path = write_bed(folder / "a.bed", np.array(dosages).T)
    path.with_suffix(".fam").write_text(fam)
    path.with_suffix(".bim").write_text(bim)
    return path


def counts(scan, columns=GENOTYPES):
    return scan[columns].to_numpy().tolist()


@contextlib.contextmanager
def piped(content):
    reading, writing = os.pipe()
    os.write(writing, content)
    os.close(writing)
    yield f"/dev/fd/{reading}"
    os.close(reading)


def rewritten(path, mode):
    source = cyvcf2.VCF(str(path))
    writer = cyvcf2.Writer(str(path.with_suffix(".out")), source, mode=mode)
    for record in source:
        writer.write_record(record)
    writer.close()
    return path.with_suffix(".out").read_bytes()


def mutations(content, count, seed=0):
    """Copies of ``content`` with up to three stretches deleted, repeated or replaced."""
    rng = np.random.default_rng(seed)
    pieces = [
        b"",
        b"\n",
        b"\t",
        b" ",
        b",",
        b"#",
        b"0",
        b"-9",
        b"NA",
        b".",
        b"/",
        b'"',
        b"\xff",
        b"\0",
        b"9" * 25,
    ]
    for _ in range(count):
        changed = content
        for _ in range(rng.integers(1, 4)):
            start = rng.integers(len(changed) + 1)
            stop = start + rng.choice([0, 1, 1, 3, 12])
            piece = 2 * changed[start:stop] if rng.random() < 0.2 else pieces[rng.integers(len(pieces))]
            changed = changed[:start] + piece + changed[stop:]
        yield changed
