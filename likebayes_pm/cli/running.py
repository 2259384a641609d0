"""The work of ``likebayes run``: from models to a folder of results, resuming where it was interrupted."""

import shutil
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from likebayes_pm.cli.family_files import FamilyFiles, family_writers
from likebayes_pm.cli.printing import print_report
from likebayes_pm.cli.settings import Settings
from likebayes_pm.cli.terminal import Steps, progress_steps, say
from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError, ReliabilityWarning
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.parallel import usable_cores
from likebayes_pm.core.protocols import OwnRoutes
from likebayes_pm.core.seeds import resolve_seed
from likebayes_pm.inference.compare.analysis import SAMPLING, SKIP, Analysis
from likebayes_pm.inference.compare.comparison import MAX_CORES_FOR_ONE_MODEL, Comparison, compare
from likebayes_pm.io.text import as_path, atomic_output, check_output, make_folder
from likebayes_pm.results.checkpoints import Checkpoints
from likebayes_pm.results.fingerprints import fingerprint
from likebayes_pm.results.report.content import Report
from likebayes_pm.results.report.writing import write_rendered
from likebayes_pm.results.storage.files import save

if TYPE_CHECKING:
    import pymc as pm


def run(
    name: str, models: Mapping[str, "pm.Model"], settings: Settings, command: Callable[[int], str]
) -> None:
    """Compare ``models``, write the folder and print the outcome. ``command(seed)`` repeats the run."""
    folder = as_path(settings.out or f"{name}-results")
    page, results = folder / "report.html", folder / "results.nc"
    sampling = {"draws": settings.draws, "tune": settings.tune, "chains": settings.chains}
    for setting, value in sampling.items():  # `sample` would refuse an absurd one only after the ML fit
        if value:
            whole_number(value, setting)
    writers = family_writers(models, folder, settings.chains)
    make_folder(folder, "Choose another with --out.")
    store = Checkpoints(folder / "checkpoints" / fingerprint(sampling, settings.seed)[:16])
    try:
        # The models were built just now, so their keys cover whatever files and code they were built from.
        keys = {name: fingerprint(model, sampling, settings.seed) for name, model in models.items()}
        files = FamilyFiles(writers, store, keys, settings.overwrite)
        unwritten = [
            path for model in writers if files.written_with(model) is None for path in writers[model]
        ]
        _check_outputs([page, results, *unwritten], settings.overwrite)
        with progress_steps(len(models) + 1, settings.quiet) as steps:
            comparison = _compare(models, files, sampling, settings, steps)
            steps.stage("Making the report")
            title = f"{'Model comparison' if len(models) > 1 else 'Analysis'}: {name}"
            report = Report(comparison, title, command(resolve_seed(comparison.random_seed)))
            # The page is put in place after the results, so that an interruption leaves neither.
            with atomic_output(page, settings.overwrite) as temporary:
                write_rendered(report, "html", temporary)
                save(comparison, results, overwrite=settings.overwrite)
        shutil.rmtree(store.folder)
    except KeyboardInterrupt as stop:
        stop.add_note(f"Finished fits are kept in {folder}; the same command resumes.")
        raise
    finally:
        for unused in (store.folder, store.folder.parent):
            with suppress(OSError):
                unused.rmdir()
    print_report(report)
    extras = [path for paths in writers.values() for path in paths]
    print(f"\nReport:  {page}\nResults: {results}", *(f"         {path}" for path in extras), sep="\n")


def _check_outputs(paths: list[Path], overwrite: bool) -> None:
    if not overwrite and (taken := [path.name for path in paths if path.is_file()]):
        raise InputError(
            f"{paths[0].parent} already holds {' and '.join(taken)}. "
            "Choose another folder with --out, or replace the results with --overwrite."
        )
    for path in paths:
        check_output(path, overwrite)


def _saves_chains(model: "pm.Model") -> bool:
    return any(likelihood.saves_chains() for likelihood in likelihoods(model, OwnRoutes))


def _compare(
    models: Mapping[str, "pm.Model"],
    files: FamilyFiles,
    sampling: dict[str, Any],
    settings: Settings,
    steps: Steps,
) -> Comparison:
    """Each analysis is kept as it finishes, and those kept earlier are reused.

    Where models have files, such as trees, each stage can take hours. So these analyses are kept after each
    stage, and their files are written as soon as they are sampled.
    """
    store, keys = files.store, files.keys
    kept = {name: found for name, key in keys.items() if (found := store.get(key, models[name])) is not None}
    earlier_seeds = [analysis.provenance.random_seed for analysis in kept.values()]
    seed = resolve_seed(earlier_seeds[0] if earlier_seeds else settings.seed)
    chains = None
    if settings.scheduler is None and any(map(_saves_chains, models.values())):
        # Chains that were cut short go on only under the seed that they began with.
        seed_key = fingerprint("seed", keys)
        if (earlier_seed := store.get(seed_key)) is not None:
            seed = earlier_seed
        store.put(seed_key, seed)
        chains = store.folder / fingerprint(keys, seed)[:16]
    kept = {name: analysis for name, analysis in kept.items() if analysis.provenance.random_seed == seed}
    for name, analysis in kept.items():
        if analysis.evidence is not None and analysis.skipped_evidence != settings.skip_evidence:
            kept[name] = analysis = replace(analysis, evidence=None)
        if analysis.evidence is None:
            say("Resuming: ", f"{name} was begun earlier.")
        else:
            say("Resuming: ", f"{name} was finished earlier.")
            files.write(name, analysis)
            steps.advance()

    def keep(name: str, analysis: Analysis) -> None:
        store.put(keys[name], analysis)
        if analysis.posterior is not None:
            files.write(name, analysis)
        if analysis.evidence is not None:
            steps.advance()

    # Chains that are worth saving are slow, so their own bars take the place of the steps' while they run.
    in_this_process = len(models) == 1 or usable_cores(settings.cores) <= MAX_CORES_FOR_ONE_MODEL
    shows_chains = chains is not None and in_this_process and not settings.quiet

    def announce(name: str, stage: str) -> None:
        steps.stage(f"{name}: {stage}", yields=shows_chains and stage == SAMPLING)

    steps.stage("Checking and fitting the models")
    with warnings.catch_warnings(action="ignore", category=ReliabilityWarning):  # the conclusion says it
        comparison = compare(
            {**models, **kept},
            random_seed=seed,
            cores=settings.cores,
            client=settings.scheduler,
            progressbar=shows_chains,
            evidence_method=SKIP if settings.skip_evidence else "auto",
            checkpoint=chains,
            on_stage=announce,
            on_fitted=keep if files.writers else None,
            on_sampled=keep if files.writers else None,
            on_finish=keep,
            **sampling,
        )
    return replace(comparison, random_seed=seed)  # also when every analysis was an earlier one
