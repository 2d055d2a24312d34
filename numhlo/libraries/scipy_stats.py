"""`scipy.stats`: the common distributions, plain and frozen."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import numpy as np
import scipy.linalg
import scipy.special
import scipy.stats

from numhlo.libraries._calling import as_one_step, frozen
from numhlo.libraries._laws import CONTINUOUS, DISCRETE, Law
from numhlo.staging.arena.methods import leave_to_python, run
from numhlo.staging.context import current_staging
from numhlo.staging.language import calls
from numhlo.staging.values.objects import BoundCall, Reason, Unsupported, own_model, run_now
from numhlo.staging.values.outside import Outside
from numhlo.staging.values.stand_ins import StandIn
from numhlo.staging.values.structure import Realiser, Staged
from numhlo.tracer.guards import EQUALS, IS
from numhlo.tracer.state import refusal
from numhlo.tracer.terms import Term, applied

LAWS = CONTINUOUS | DISCRETE
_SUMMARIES = ("mean", "var", "std", "median", "entropy", "interval", "moment", "stats", "support")


@functools.cache
def _parameters(name: str) -> inspect.Signature:
    shapes = (getattr(scipy.stats, name).shapes or "").replace(",", " ").split()
    defaults = dict.fromkeys(shapes, inspect.Parameter.empty) | {"loc": 0} | ({} if name in DISCRETE else {"scale": 1})
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(key, kind, default=value) for key, value in defaults.items()])


def _bound(name: str, args: Any, kwargs: dict[str, Any]) -> tuple[Any, ...]:
    given = run_now(_parameters(name).bind, *args, **kwargs)
    given.apply_defaults()
    return tuple(given.arguments.values())


class Frozen(StandIn):
    """The tag is the distribution's name. The parts are its shapes, its place and, if it is continuous, its scale."""

    @property
    def stands_for(self) -> type:  # type: ignore[override]
        return type(getattr(scipy.stats, self.tag)(*[1] * len(self.parts)))

    @property
    def description(self) -> str:
        return f"a frozen `scipy.stats.{self.tag}`"

    @classmethod
    def realiser(cls, tag: str) -> Realiser:  # type: ignore[override]
        make: Realiser = getattr(scipy.stats, tag)
        return make

    @own_model
    def _formula(self, name: str) -> Any:
        found = getattr(LAWS[self.tag], name)
        return current_staging().outside.fixed(found) if callable(found) else found

    @own_model
    def _given(self) -> Any:
        return (*self.parts, 1) if self.tag in DISCRETE else self.parts

    @own_model
    def _is_discrete(self) -> bool:
        return self.tag in DISCRETE

    def _terms(self) -> Any:
        """The shapes, the place, the scale, the ends of the support, and where the parameters are valid."""
        *shapes, loc, scale = [np.asarray(x, float) for x in self._given()]
        is_valid = scale > 0
        if self._formula("is_valid") is not None:
            is_valid = is_valid & self._formula("is_valid")(*shapes)
        else:
            for shape in shapes:
                is_valid = is_valid & (shape > 0)
        return shapes, loc, scale, *self._formula("ends")(*shapes), is_valid

    def _log_density(self, x: Any) -> Any:
        shapes, loc, scale, low, high, is_valid = self._terms()
        _require(np.asarray(x).dtype.kind != "c", self.tag)
        z = (np.asarray(x, float) - loc) / scale
        inside = (z > low) & (z < high) if self._formula("is_open") else (z >= low) & (z <= high)
        if self._is_discrete():
            inside = inside & (z == np.floor(z))
        value = np.where(inside, self._formula("logpdf")(z, *shapes) - np.log(scale), -np.inf)
        return np.where(is_valid & (z == z), value, np.nan)[()]

    def _tail(self, x: Any, name: str, other: str, is_logarithm: bool) -> Any:
        shapes, loc, scale, low, high, is_valid = self._terms()
        z = (np.asarray(x, float) - loc) / scale
        is_below, point = (z < low, np.floor(z)) if self._is_discrete() else (z <= low, z)
        point = np.where(is_below | ~(z < high) | ~is_valid, np.where(np.isfinite(low), low + 0.5, 0), point)
        if is_logarithm and self._formula("log" + name) is not None:
            value = self._formula("log" + name)(point, *shapes)
        else:
            value = self._formula(name)(point, *shapes)
            if is_logarithm:
                value = np.where(value > 0.5, np.log1p(-self._formula(other)(point, *shapes)), np.log(value))
        nothing, everything = (-np.inf, 0.0) if is_logarithm else (0.0, 1.0)
        first, last = (nothing, everything) if name == "cdf" else (everything, nothing)
        if self._is_discrete() and is_logarithm and name == "cdf":
            is_valid = is_valid | (z >= high)  # SciPy gives zero there, whatever the shapes.
            is_below = is_below & (z < high)
        return np.where(is_valid & (z == z), np.where(is_below, first, np.where(z >= high, last, value)), np.nan)[()]

    def _quantile(self, q: Any, name: str) -> Any:
        if self._is_discrete():
            return self._by_scipy(name, q)
        shapes, loc, scale, low, high, is_valid = self._terms()
        q, (first, last) = np.asarray(q, float), (low, high) if name == "ppf" else (high, low)
        z = np.where(q == 0, first, np.where(q == 1, last, self._formula(name)(q, *shapes)))
        return np.where(is_valid & (q >= 0) & (q <= 1), z * scale + loc, np.nan)[()]

    @own_model
    def _by_scipy(self, name: str, /, *args: Staged) -> Any:
        function, label = getattr(getattr(scipy.stats, self.tag), name), f"scipy.stats.{self.tag}.{name}"
        if (found := as_one_step(label, function, (*args, *self.parts), {})) is NotImplemented:
            raise refusal(f"This call of `{label}` cannot be compiled.")
        return found

    def cdf(self, x: Any) -> Any:
        return self._tail(x, "cdf", "sf", False)

    def sf(self, x: Any) -> Any:
        return self._tail(x, "sf", "cdf", False)

    def logcdf(self, x: Any) -> Any:
        return self._tail(x, "cdf", "sf", True)

    def logsf(self, x: Any) -> Any:
        return self._tail(x, "sf", "cdf", True)

    def ppf(self, q: Any) -> Any:
        return self._quantile(q, "ppf")

    def isf(self, q: Any) -> Any:
        return self._quantile(q, "isf")

    def _density(self, x: Any) -> Any:
        return np.exp(self._log_density(x))

    def rvs(self, size: Any = None, random_state: Any = None) -> Any:
        shapes, loc, scale, _, _, is_valid = self._terms()
        rng, common = (
            _generator(random_state, self.tag),
            np.broadcast_shapes(*[np.shape(x) for x in (loc, scale, *shapes)]),
        )
        leave_to_python(not np.all(is_valid), "a distribution that is drawn from has invalid parameters")
        if size is not None and np.broadcast_shapes(size, common) != np.broadcast_shapes(size):
            raise ValueError("size does not match the broadcast shape of the parameters.")
        size, shapes = (common or None) if size is None else size, [x[()] for x in shapes]
        if self._formula("draw") is None:
            drawn = self._formula("ppf")(np.asarray(rng.uniform(0, 1, size)), *shapes)
        else:
            drawn = self._formula("draw")(rng, size, *shapes)
        value = (np.asarray(drawn) * scale + loc)[()]
        return value if not self._is_discrete() else value.astype(np.int64) if np.ndim(value) else int(value)

    def dynamic_attribute(self, name: str) -> Staged:
        density, fixed = "pmf" if self.tag in DISCRETE else "pdf", current_staging().outside.fixed
        if name in (density, f"log{density}"):
            return BoundCall.of(fixed(Frozen._density if name == density else Frozen._log_density), self)
        return BoundCall.of(Frozen._by_scipy, self, name) if name in _SUMMARIES else NotImplemented


@functools.cache
def _draws_as_scipy_does(name: str) -> bool:
    """A version of SciPy may take other numbers from the stream."""
    law: Law = LAWS[name]
    shapes = {"truncnorm": (-1, 2), "loguniform": (1, 3), "binom": (5, 0.3), "nbinom": (5, 0.3)}.get(name)
    shapes = shapes or (0.7,) * getattr(scipy.stats, name).numargs
    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    drawn = law.draw(ours, 9, *shapes) if law.draw else law.ppf(ours.uniform(0, 1, 9), *shapes)  # type: ignore[misc]
    return bool(np.allclose(drawn, getattr(scipy.stats, name).rvs(*shapes, size=9, random_state=theirs)))


@own_model
def _generator(random_state: Any, name: str) -> Any:
    if name in LAWS and not _draws_as_scipy_does(name):
        raise refusal(f"This version of SciPy draws from `{name}` in a way that cannot be compiled.")
    if random_state is None:
        outside, shared = current_staging().outside, np.random.mtrand._rand
        outside.guards.require(applied(getattr, getattr(scipy.stats, name), "random_state"), IS, shared)
        return outside.captured(shared, "np.random")
    if getattr(random_state, "stands_for", None) in (np.random.Generator, np.random.RandomState):
        return random_state
    return calls.call(np.random.RandomState, random_state)


class Distribution(StandIn):
    """The tag is its name. Each method freezes it first."""

    @property
    def stands_for(self) -> type:  # type: ignore[override]
        return type(getattr(scipy.stats, self.tag))

    @property
    def description(self) -> str:
        return f"`scipy.stats.{self.tag}`"

    @classmethod
    def realiser(cls, tag: str) -> Realiser:  # type: ignore[override]
        return lambda: getattr(scipy.stats, tag)

    @own_model
    def on_call(self, /, *args: Any, **kwargs: Any) -> Staged:
        if self.tag in LAWS:
            return Frozen(self.tag, *_bound(self.tag, args, kwargs))
        return run(_normal_of if self.tag == "multivariate_normal" else _dirichlet_of, *args, **kwargs)

    @own_model
    def _method(self, name: str, /, *args: Any, **kwargs: Any) -> Staged:
        own = {key: kwargs.pop(key) for key in ("x", "k", "q", "size", "random_state") if key in kwargs}
        count = int(not own and name != "rvs" and (name not in _SUMMARIES or name in ("interval", "moment")))
        room = len(_parameters(self.tag).parameters) if self.tag in LAWS else 1 + (self.tag != "dirichlet")
        leading, rest = args[:count], args[count:]
        made = self.on_call(*rest[:room], **kwargs)
        points = [own.pop(key) for key in ("x", "k", "q") if key in own]
        return calls.call(calls.call(getattr, made, name), *leading, *points, *rest[room:], **own)

    def dynamic_attribute(self, name: str) -> Staged:
        is_known = name in (
            "pdf",
            "logpdf",
            "pmf",
            "logpmf",
            "cdf",
            "logcdf",
            "sf",
            "logsf",
            "ppf",
            "isf",
            "rvs",
            *_SUMMARIES,
        )
        return BoundCall.of(Distribution._method, self, name) if is_known else NotImplemented


def _squeezed(x: Any) -> Any:
    return np.squeeze(x)[()]


class MultivariateNormal(StandIn):
    FIELDS = ("mean", "cov")
    stands_for = type(scipy.stats.multivariate_normal(0))
    mean: Any
    cov: Any

    @classmethod
    def realiser(cls, tag: object) -> Realiser:
        make: Realiser = scipy.stats.multivariate_normal
        return make

    def logpdf(self, x: Any) -> Any:
        x, size = np.asarray(x, float), len(self.mean)
        points = x[..., None] if not x.ndim or (x.ndim == 1 and size == 1) else x
        whole = np.tril(self.cov) + np.tril(self.cov, -1).T  # SciPy reads only this triangle.
        levels = np.linalg.eigvalsh(frozen(whole))
        leave_to_python(not levels[0] > 1e6 * 2.0**-52 * levels[-1], "a covariance is not positive definite")
        factor = np.linalg.cholesky(whole)
        offsets = points - self.mean
        white = scipy.linalg.solve_triangular(factor, offsets.reshape(-1, size).T, lower=True, check_finite=False)
        distances = np.sum(white * white, 0).reshape(offsets.shape[:-1])
        return _squeezed(-(size * np.log(2 * np.pi) + distances) / 2 - np.sum(np.log(np.diag(factor))))

    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))

    def rvs(self, size: Any = 1, random_state: Any = None) -> Any:
        return _squeezed(_generator(random_state, "multivariate_normal").multivariate_normal(self.mean, self.cov, size))


def _normal_of(mean: Any = None, cov: Any = 1, **others: Any) -> Any:
    cov = np.asarray(cov, float)
    centre = np.zeros(cov.shape[0] if cov.ndim > 1 else 1) if mean is None else np.atleast_1d(np.asarray(mean, float))
    cov = cov * np.eye(len(centre)) if not cov.ndim else np.diag(cov) if cov.ndim == 1 else cov
    _require(not others and centre.ndim == 1 and cov.shape == (len(centre),) * 2, "multivariate_normal")
    return MultivariateNormal(None, centre, cov)


@own_model
def _require(holds: bool, name: str) -> None:
    if holds is not True:
        raise refusal(f"These arguments of `scipy.stats.{name}` cannot be compiled.")


class Dirichlet(StandIn):
    FIELDS = ("alpha",)
    stands_for = type(scipy.stats.dirichlet([1, 1]))
    alpha: Any

    @classmethod
    def realiser(cls, tag: object) -> Realiser:
        make: Realiser = scipy.stats.dirichlet
        return make

    def logpdf(self, x: Any) -> Any:
        x = np.asarray(x, float)
        _require(x.ndim in (1, 2) and len(self.alpha) - len(x) in (0, 1), "dirichlet")
        x = x if len(x) == len(self.alpha) else np.concatenate([x, 1 - x.sum(0, keepdims=True)])
        is_pole = (x.T == 0) & (self.alpha < 1)
        if np.any((x < 0) | (x > 1)) or np.any(is_pole) or np.any(abs(x.sum(0) - 1) > 1e-9):
            raise ValueError("The input vector 'x' must lie within the normal simplex.")
        scale = scipy.special.gammaln(self.alpha.sum()) - scipy.special.gammaln(self.alpha).sum()
        return _squeezed(scale + scipy.special.xlogy(self.alpha - 1, x.T).sum(-1))

    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))

    def rvs(self, size: Any = 1, random_state: Any = None) -> Any:
        return _generator(random_state, "dirichlet").dirichlet(self.alpha, size)


def _dirichlet_of(alpha: Any, **others: Any) -> Any:
    _require(not others and np.ndim(alpha) == 1, "dirichlet")
    if np.min(alpha := np.asarray(alpha, float)) <= 0:
        raise ValueError("All parameters must be greater than 0")
    return Dirichlet(None, alpha)


def _opaque(outside: Outside, term: Term, example: Any) -> Staged:
    return Unsupported(Reason(f"`{outside.label(term)}` is a distribution that compiled code does not know.", term))


def _import_distribution(outside: Outside, term: Term, example: Any) -> Staged:
    name = next((name for name in _NAMES if getattr(scipy.stats, name) is example), None)
    outside.constant(term, example)
    return _opaque(outside, term, example) if name is None else Distribution(name)


def _description(given: Any) -> object:
    """Its name, if it is one of SciPy's own and draws from NumPy's global generator."""
    is_scipys = type(getattr(scipy.stats, given.dist.name, None)) is type(given.dist)
    return given.dist.name if is_scipys and given.random_state is np.random.mtrand._rand else None


def _import_frozen(outside: Outside, term: Term, example: Any) -> Staged:
    outside.guards.require(applied(_description, term), EQUALS, name := _description(example))
    if name not in LAWS:
        return _opaque(outside, term, example)
    label = outside.label(term)
    outside.guards.require(applied(list, term.attribute("kwds")), EQUALS, list(example.kwds))
    keywords = {
        key: outside.read(term.attribute("kwds").item(key), x, f"{label}.{key}") for key, x in example.kwds.items()
    }
    return Frozen(
        name, *_bound(str(name), outside.read(term.attribute("args"), example.args, f"{label}.args"), keywords)
    )


def _import_joint(cls: type[StandIn], outside: Outside, term: Term, example: Any) -> Staged:
    is_plain = example.random_state is np.random.mtrand._rand and not getattr(example, "allow_singular", False)
    outside.guards.require(term.attribute("random_state"), IS, example.random_state)
    if not is_plain:
        return _opaque(outside, term, example)
    return cls(
        None,
        *(
            outside.read(term.attribute(name), getattr(example, name), f"{outside.label(term)}.{name}")
            for name in cls.FIELDS
        ),
    )


_NAMES = (*LAWS, "multivariate_normal", "dirichlet")
Outside.importers.update({type(getattr(scipy.stats, name)): _import_distribution for name in _NAMES})
Outside.importers.update({type(each): _import_frozen for each in (scipy.stats.norm(), scipy.stats.poisson(1))})
Outside.importers.update(
    {cls.stands_for: functools.partial(_import_joint, cls) for cls in (MultivariateNormal, Dirichlet)}
)
