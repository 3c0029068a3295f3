"""Plug-and-play solvers: a data step and a denoiser take turns.

With `fit(v)` the minimiser of |y - A x|^2 / noise_var + strength |x - v|^2 / level, and the
denoiser told the variance `level`. docs/imaging.md describes the options that they share.
"""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import energy, inner, ratio, safe_sqrt, times
from jamp._numerics.batching import constant
from jamp._parameters import PROPORTION
from jamp.operators import Ridge
from jamp.solvers._data_step import Data, data_step
from jamp.solvers._image_start import linear_part
from jamp.solvers._messages import Messages
from jamp.solvers._problem import Problem
from jamp.solvers._splitting import Splitting, as_setting


class HQS(Splitting):
    """Half-quadratic splitting: x = denoise(fit(x)). With a falling level it is DPIR.

    Zhang, Li, Zuo, Zhang, Van Gool and Timofte, Plug-and-play image restoration with deep denoiser
    prior, 2022.

    >>> import jamp
    >>> A = jamp.operators.Mask([True, False, True])
    >>> jamp.solve(A, [2, 2], jamp.denoisers.TotalVariation(), solver=HQS()).x.round(2).tolist()
    [2.0, 2.0, 2.0]
    """

    # Under 1/4, a data step can leave more noise at some frequency than the denoiser is told.
    default_strength: ClassVar[float] = 0.25

    def __init__(self, strength: Any = None, **schedule: Any) -> None:
        super().__init__(strength, **schedule)

    def towards_data(self, old: Messages, data: Data) -> Ridge:
        return data_step(old, data, old.x)


class ADMM(Splitting):
    """r = fit(x - u) + u,  x = denoise(r),  u = r - x.

    With a proximal denoiser it minimises |y - A x|^2 / (2 noise_var) + strength penalty(x).
    Venkatakrishnan, Bouman and Wohlberg, Plug-and-play priors for model based reconstruction, 2013.

    >>> import jamp
    >>> lasso, noise = jamp.denoisers.SoftThreshold(weight=1.0), jamp.likelihoods.Gaussian(1.0)
    >>> jamp.solve([[1.0]], [3], lasso, noise, ADMM()).x.round(2).tolist()
    [2.0]
    """

    default_strength: ClassVar[float] = 0.8
    has_dual: ClassVar[bool] = True
    ageing: ClassVar[float] = 0.0

    def __init__(self, strength: Any = None, **schedule: Any) -> None:
        super().__init__(strength, **schedule)

    def towards_data(self, old: Messages, data: Data) -> Ridge:
        u = times(jnp.minimum(data.level / old.r_var, 1), old.r - old.x)
        fit = data_step(old, data, old.x - u)
        return fit._replace(x=fit.x + u)

    def _balances(self, problem: Problem) -> bool:
        """Whether the level changes only the speed, and so may follow the run."""
        return problem.prior.is_proximal and self.level is None and self.length is None

    def _level(self, problem: Problem, old: Messages, noise: Array) -> Array:
        planned = super()._level(problem, old, noise)
        if not self._balances(problem):
            return planned
        return constant(jnp.where(old.control.steps == 0, planned, jnp.mean(old.r_var)))

    def updated(self, problem: Problem, old: Messages, new: Messages, x: Array) -> Messages:
        if not self._balances(problem):
            return new._replace(x=x)
        # Wohlberg, ADMM penalty parameter selection by residual balancing, 2017.
        u, size = new.r - x, jnp.maximum(energy(x - jnp.mean(x)), 0.01 * energy(new.r))
        primal = ratio(energy(u - (old.r - old.x)), size, 1.0)
        dual = ratio(energy(x - old.x), energy(u), 1.0)
        factor = jnp.clip(ratio(dual, primal, 1e4) ** 0.125, 0.5, 2)
        # A proximal map that is found by iteration, as for total variation, fails at large cuts.
        factor = jnp.where(energy(u) > 0.01 * size, jnp.minimum(factor, 1), factor)
        factor = constant(jnp.where((old.control.steps < 200) & (primal + dual > 1e-7), factor, 1))
        return new._replace(x=x, r=x + times(factor, u), r_var=factor * new.r_var)


class RED(Splitting):
    """Regularisation by denoising: x = fit(denoise(x)).

    Its fixed point balances the data term against strength (x - denoise(x)) / level.
    Romano, Elad and Milanfar, The little engine that could: regularization by denoising, 2017.

    >>> import jamp
    >>> noise = jamp.likelihoods.Gaussian(1.0)
    >>> solver = RED(1.0, level=1.0)
    >>> jamp.solve([[1.0]], [3], lambda r, var: r / 2, noise, solver).x.round(2).tolist()
    [2.0]
    """

    default_strength: ClassVar[float] = 0.3

    def __init__(self, strength: Any = None, **schedule: Any) -> None:
        super().__init__(strength, **schedule)

    def towards_data(self, old: Messages, data: Data) -> Ridge:
        return data_step(old, data, old.anchor)

    def updated(self, problem: Problem, old: Messages, new: Messages, x: Array) -> Messages:
        return new._replace(x=new.r, anchor=x)


class DiffPIR(Splitting):
    """A sample, by reverse diffusion with a data step: x = denoise(r), v = fit(x), and then

        r = v + sqrt(level) (sqrt(1 - fresh) (r - v) / sqrt(last level) + sqrt(fresh) noise)

    `solve`'s key draws the noise. `fresh`, from 0 to 1, is the share that each step renews.
    It is scaled down by what the data step lets through of the noise in y.
    Zhu, Zhang, Liang, Cao, Wen, Timofte and Van Gool, Denoising diffusion models for plug-and-play
    image restoration, 2023.

    >>> import jamp
    >>> A, smooth = jamp.operators.Mask([True, False, True]), jamp.denoisers.TotalVariation()
    >>> jamp.solve(A, [2, 2], smooth, solver=DiffPIR()).x.round(1).tolist()
    [2.0, 2.0, 2.0]
    """

    default_strength: ClassVar[float] = 0.45
    ageing: ClassVar[float] = 0.0
    default_steps: ClassVar[int] = 25

    fresh: Any

    def __init__(self, strength: Any = None, *, fresh: Any = 1.0, **schedule: Any) -> None:
        super().__init__(strength, **({"schedule": "falling"} | schedule))
        self.fresh = as_setting(fresh, "fresh", PROPORTION)

    def towards_data(self, old: Messages, data: Data) -> Ridge:
        return data_step(old, data, old.x)

    def to_denoise(self, problem: Problem, old: Messages, new: Messages) -> Array:
        key = jax.random.key(0) if problem.key is None else problem.key
        noise = jax.random.normal(
            jax.random.fold_in(key, old.control.steps + 1), new.r.shape, new.r.dtype
        )
        fresh = jnp.where(old.control.steps == 0, 1, jnp.asarray(self.fresh, new.r_var.dtype))
        kept = times(safe_sqrt((1 - fresh) * new.r_var / old.r_var), old.r - new.r)
        # The data step lets up to level / (4 strength) of y's own noise through.
        room = jnp.maximum(1 - 0.25 / self._strength(problem), 0.1)
        return new.r + kept + times(safe_sqrt(room * fresh * new.r_var), noise)

    def oscillates(self, state: Messages) -> Array:
        return jnp.array(False)


class ProximalGradient(Splitting):
    """x = denoise(v + step A^H (y - A v)), where step is level / (strength noise_var), but at most
    1 / |A|^2. v is x, or if `accelerated`, x plus a momentum that restarts when it overshoots.

    It minimises what `ADMM` does, without linear solves. Beck and Teboulle, A fast iterative
    shrinkage-thresholding algorithm, 2009. O'Donoghue and Candes, Adaptive restart, 2015.

    >>> import jamp
    >>> lasso, noise = jamp.denoisers.SoftThreshold(weight=1.0), jamp.likelihoods.Gaussian(1.0)
    >>> jamp.solve([[1.0]], [3], lasso, noise, ProximalGradient()).x.round(2).tolist()
    [2.0]
    """

    default_strength: ClassVar[float] = 0.35
    ageing: ClassVar[float] = 0.0
    default_steps: ClassVar[int] = 100

    accelerated: bool = eqx.field(static=True)

    def __init__(self, strength: Any = None, *, accelerated: bool = True, **schedule: Any) -> None:
        super().__init__(strength, **schedule)
        self.accelerated = bool(accelerated)

    def _last_level(self, problem: Problem, noise: Array) -> Array:
        return self._strength(problem) * noise

    def towards_data(self, old: Messages, data: Data) -> Ridge:
        residual = data.y - data.A.forward(old.anchor)
        slope = linear_part(data.A, old.anchor).adjoint(residual)
        return Ridge(
            old.anchor + times(1 / jnp.maximum(data.weight, data.largest), slope), residual
        )

    def updated(self, problem: Problem, old: Messages, new: Messages, x: Array) -> Messages:
        if not self.accelerated:
            return new._replace(x=x, anchor=x)
        count = old.control.steps.astype(old.var.dtype)
        momentum = jnp.where(inner(x - old.anchor, x - old.x) < 0, 0, count / (count + 3))
        return new._replace(x=x, anchor=x + times(momentum, x - old.x))
