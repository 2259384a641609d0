"""The evidence, or marginal likelihood, of any model, by the cheapest method that can be trusted."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pymc as pm
import xarray as xr

from likebayes_pm.core.errors import InputError, ModelError, ReliabilityWarning, choose, listing, warn
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.options import route
from likebayes_pm.core.protocols import Likelihood
from likebayes_pm.core.result import Result
from likebayes_pm.core.seeds import RandomSeed, resolve_seed
from likebayes_pm.inference.display import Displayed
from likebayes_pm.inference.evidence.adaptive_bridge import MISSED_MODE, AdaptiveBridge, is_long_enough
from likebayes_pm.inference.evidence.bridge import Estimate
from likebayes_pm.inference.evidence.fundamental_domain import find_all_symmetries
from likebayes_pm.inference.evidence.given_draws import as_posterior, require_own_posterior
from likebayes_pm.inference.evidence.quadrature import Mode, find_modes, promising_starts, quadrature
from likebayes_pm.inference.evidence.tempering import discrete_evidence, smc, stepping_stone, tempered
from likebayes_pm.inference.model import closed_forms, prior_mass
from likebayes_pm.inference.model.pointwise import total_log_likelihood
from likebayes_pm.inference.model.provenance import Provenance, provenance
from likebayes_pm.inference.model.roles import require_split
from likebayes_pm.inference.model.submodels import upstream_model
from likebayes_pm.inference.model.workspace import workspace
from likebayes_pm.inference.optimise.maximum_likelihood import fit_ml
from likebayes_pm.inference.optimise.starts import starting_points
from likebayes_pm.inference.sampling.starts import chain_start, sampler_settings

METHODS = ("auto", "exact", "quadrature", "bridge", "warp3", "stepping_stone", "smc", "laplace", "bic")

_RELIABLE_ERROR = 0.1
_QUADRATURE_STARTS = 16
_MAX_SIZE_FOR_SMC, _MAX_SIZE_FOR_LONG_SMC = 40, 5  # parameters


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Evidence(Displayed, Result):
    """The log probability of the data under a model, averaged over its prior."""

    log: float
    se: float
    """The standard error of ``log``: 0 for a closed form, NaN for an approximation."""
    method: str
    reliable: bool
    """Whether every diagnostic passed and ``se`` is small. Never true of an approximation."""
    approximate: bool = False
    """True for Laplace and BIC, whose error is unknown and does not shrink with more computing."""
    notes: tuple[str, ...] = ()
    """What failed, and what was done about it."""
    provenance: Provenance | None = None

    def _display(self) -> tuple[list[str], None]:
        error = f" ± {self.se:.2g}" if self.se > 1e-6 else ""
        trust = "" if self.reliable else ", NOT RELIABLE"
        if self.approximate:
            trust = ", an approximation"
        return [f"Log evidence {self.log:.4f}{error} ({self.method}{trust})", *self.notes], None


def method_named(argument: str, name: str) -> str:
    """One of `METHODS`, from its name in any case and with spaces or hyphens for underscores."""
    return choose(argument, str(name).lower().replace(" ", "_").replace("-", "_"), METHODS)


@route
def evidence(
    model: pm.Model,
    posterior: xr.DataTree | None = None,
    method: str = "auto",
    *,
    tolerance: float | None = None,
    random_seed: RandomSeed = None,
    cores: int | None = None,
) -> Evidence:
    r"""The log marginal likelihood, with its standard error. A difference of two is a log Bayes factor.

    .. math:: p(D) = \int p(D \mid \theta) \, p(\theta) \, d\theta

    An improper prior is refused. A prior that an ordered transform or a Potential leaves unnormalised is
    normalised, and every labelling of exchangeable components and both signs of a factor are counted.

    Parameters
    ----------
    model
        Any PyMC model with observed data, a factory's or your own.
    posterior
        Draws to reuse, from `sample` or ``pm.sample``; by default new ones are made. They are checked
        against the model's density. If they are not of its posterior, ``"auto"`` draws anew and a named
        bridge refuses them.
    method
        ``"auto"`` takes a closed form, else quadrature for one or two parameters, else bridge sampling, and
        moves on to SMC or stepping stones if a diagnostic fails. Or name one: ``"exact"``, ``"quadrature"``,
        ``"bridge"``, ``"warp3"``, ``"stepping_stone"``, ``"smc"``, or the approximations ``"laplace"`` and
        ``"bic"``. A bridge that is named and given a posterior uses just those draws.
    tolerance
        The standard error that bridge sampling aims for, drawing up to 100,000 times if it must. By default
        it is 0.015, or 0.1 for a codon model, whose draws are costly.
    random_seed
        A whole number or a Generator, to repeat the result.
    cores
        How many cores to use; by default all. The result does not depend on them.

    Returns
    -------
    Evidence
        If it is not ``reliable``, a `ReliabilityWarning` says why.

    Examples
    --------
    Are these genotypes in Hardy-Weinberg equilibrium? The Bayes factor favours it about ten to one:

    >>> import numpy as np
    >>> import likebayes_pm as lb
    >>> equilibrium = lb.evidence(lb.hardy_weinberg([81, 18, 1]))
    >>> free = lb.evidence(lb.multinomial([81, 18, 1]))
    >>> print(np.exp(equilibrium.log - free.log).round(2))
    10.47
    """
    method = method_named("method", method)
    if tolerance is None:
        tolerance = max(each.evidence_tolerance for each in (Likelihood, *likelihoods(model)))
    if not isinstance(tolerance, int | float | np.number) or not 0 < tolerance < np.inf:
        raise InputError(f"tolerance is {tolerance!r}. Give the standard error to aim for, such as 0.05.")
    workspace(model)
    seed = resolve_seed(random_seed)
    require_split(model)
    if method != "bic":
        prior_mass.require_proper(model)
    if posterior is not None:
        posterior = as_posterior(model, posterior)
    if (route := closed_forms.own_route(model, "evidence")) is not None:
        result = route(posterior=posterior, method=method, tolerance=tolerance, random_seed=seed, cores=cores)
    else:
        with np.errstate(all="ignore"):
            result = _Estimator(model, posterior, tolerance, np.random.default_rng(seed), cores).run(method)
    if result.reliable and np.isnan(result.log + result.se):
        result = replace(result, reliable=False, notes=(*result.notes, "The estimate is not a number."))
    if not result.reliable and not result.approximate:
        warn(f"The evidence is not reliable. {' '.join(result.notes)}", ReliabilityWarning)
    return replace(result, provenance=provenance(model, seed))


@dataclass
class _Estimator:
    """Tries the estimators that suit a model, cheapest first, until one passes its checks."""

    model: pm.Model
    posterior: xr.DataTree | None
    tolerance: float
    rng: np.random.Generator
    cores: int | None
    notes: list[str] = field(default_factory=list)

    def run(self, method: str) -> Evidence:
        if method in ("auto", "exact") and (log := self._exact()) is not None:
            return Evidence(log=log, se=0.0, method="exact", reliable=True)
        if method == "exact":
            raise ModelError('This model has no closed-form evidence under its priors. Use method="auto".')
        if method in ("laplace", "bic"):
            log = -fit_ml(self.model).bic / 2 if method == "bic" else self._laplace()
            return Evidence(log=log, se=np.nan, method=method, reliable=False, approximate=True)
        tried: list[Estimate] = []
        for estimate in self._estimates(method):
            estimate = replace(estimate, problems=(*estimate.problems, *self._doubts(estimate, tried)))
            tried.append(estimate)
            if not estimate.problems:
                break
            self.notes.append(
                f"The {estimate.method} estimate failed a check: {'; '.join(estimate.problems)}."
            )
        # A finite estimate first, then the fewest failed checks, then the smallest error.
        best = min(
            tried, key=lambda e: (not np.isfinite(e.log), len(e.problems), np.nan_to_num(e.se, nan=np.inf))
        )
        return Evidence(
            log=best.log, se=best.se, method=best.method, reliable=not best.problems, notes=tuple(self.notes)
        )

    def _doubts(self, estimate: Estimate, earlier: list[Estimate]) -> Iterator[str]:
        if not np.isfinite(estimate.log):
            yield f"it came to {estimate.log}"
        elif not estimate.se <= max(_RELIABLE_ERROR, self.tolerance):
            yield f"its error is {estimate.se:.2g}"
        for part in earlier:
            margin = 4 * np.hypot(estimate.se, part.se)
            if part.problems == (MISSED_MODE,) and estimate.log < part.log - margin:
                yield "it is less than the mass that bridge sampling found in one mode"

    def _estimates(self, method: str) -> Iterator[Estimate]:
        """Each estimate in turn. It is computed only when it is asked for."""
        if workspace(self.model).discrete and method in ("auto", "smc"):
            yield discrete_evidence(self.model, self.rng)
            return
        target = workspace(self.model).target()
        size = target.layout.size
        chain_start(self.model, target, 0, 1)  # refuses impossible data, naming it
        if method == "quadrature" and size > 2:
            raise ModelError(f'Quadrature handles one or two parameters, not {size}. Use method="auto".')
        if method == "quadrature" or (method == "auto" and size <= 2):
            yield self._normalised(quadrature(target, self._modes()))
        if method in ("auto", "bridge", "warp3"):
            yield self._normalised(self._bridge(method))
        if method == "smc" or (method == "auto" and size <= _MAX_SIZE_FOR_SMC):
            yield smc(self.model, target, self.rng, particles=1000, runs=12).estimate
            if size <= _MAX_SIZE_FOR_LONG_SMC:  # few of 1,000 particles may start under a narrow peak
                yield smc(self.model, target, self.rng, particles=10_000, runs=12).estimate
        elif method in ("auto", "stepping_stone"):
            yield stepping_stone(
                self.model, target, self.rng, 1000, self.cores, **sampler_settings(self.model)
            )

    def _exact(self) -> float | None:
        if not self.model.free_RVs:
            return float(total_log_likelihood(self.model, {})[0])
        conjugate = closed_forms.conjugate(self.model)
        return None if conjugate is None else conjugate.log_evidence

    def _modes(self) -> list[Mode]:
        target = workspace(self.model).target()
        starts, are_random = starting_points(self.model, target, None, self.rng)
        if are_random:
            starts += promising_starts(self.model, target, self.rng)
        elif target.layout.size <= 2:
            starts = starting_points(self.model, target, _QUADRATURE_STARTS, self.rng)[0]
        return find_modes(target, starts)

    def _laplace(self) -> float:
        if not (modes := self._modes()):
            raise ModelError(
                "The posterior has no smooth mode for Laplace's approximation. Use another method."
            )
        best, symmetries = modes[0], find_all_symmetries(self.model, workspace(self.model).target())
        copies = sum(symmetry.log_copies for symmetry in symmetries.labels)
        off_zero = abs(best.x) > np.linalg.norm(best.root, axis=1) / 10  # a mode at zero is its own image
        copies += np.log(2) * sum(off_zero[flip.own].any() for flip in symmetries.signs)
        return self._normalised(Estimate(best.log_mass + copies, 0.0, "laplace")).log

    def _bridge(self, method: str) -> Estimate:
        bridging = AdaptiveBridge(self.model, self.rng, self.cores)
        bridging.shorten_for(self.tolerance)
        as_given = self.posterior is not None and method != "auto"
        if self.posterior is not None and as_given:
            require_own_posterior(self.model, self.posterior)
            if not is_long_enough(chains := bridging.given(self.posterior)):
                return Estimate(np.nan, np.inf, method, (f"{len(chains.flat)} draws are too few",))
        else:
            chains = bridging.healthy_chains(self.posterior)
        estimate = bridging.estimate(
            chains, ["warp3"] if method == "warp3" else None, self.tolerance, may_sample=not as_given
        )
        self.notes += bridging.notes
        return estimate

    def _normalised(self, estimate: Estimate) -> Estimate:
        """Divide by the total mass of the prior."""
        if not (names := prior_mass.unknown_mass(self.model)):
            return replace(estimate, log=estimate.log - prior_mass.known_log_mass(self.model))
        prior = self.model
        if prior_mass.unnormalised_by_family(self.model):
            # A family's coordinates suit its posterior, and its likelihood is costly. What is left out has mass 1,
            # but for the share that an ordering keeps.
            prior = upstream_model(self.model, names)
            left_out = prior_mass.known_log_mass(self.model) - prior_mass.known_log_mass(prior)
            estimate = replace(estimate, log=estimate.log - left_out)
        bridging = AdaptiveBridge(prior, self.rng, self.cores, tempered(0.0))
        mass = bridging.estimate(bridging.healthy_chains(None), None, self.tolerance / 2, may_sample=True)
        if not mass.se < _RELIABLE_ERROR or any("disagree" in problem for problem in mass.problems):
            raise prior_mass.improper(f"{listing(names)}, whose total mass could not be found,")
        self.notes.append(
            f"Through {listing(names)} the prior has log mass {mass.log:.3f}, which was divided out."
        )
        se = float(np.hypot(estimate.se, mass.se))
        return replace(
            estimate, log=estimate.log - mass.log, se=se, problems=estimate.problems + mass.problems
        )
