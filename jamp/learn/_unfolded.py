"""Unfolded networks: a solver whose `PerStep` leaves train."""

import abc
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from jamp import denoisers, likelihoods
from jamp._engine import PerStep, Status
from jamp._numerics.arrays import abs2, matmul, setup_probes, times
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import as_count, as_floating, as_numbers, replaced
from jamp._numerics.devices import compiled
from jamp._numerics.krylov import gauss_rule
from jamp._numerics.types import Count, Scalar
from jamp._solve import Solution, solve
from jamp.denoisers import Denoiser
from jamp.denoisers._base import DenoiserLike
from jamp.learn._leaves import PACE, Frozen, Positive, Relative, constrain, unwrap
from jamp.likelihoods import Likelihood
from jamp.operators import Dense, Factorized, Operator, as_operator
from jamp.solvers import AMP, VAMP, Solver

_RIDGE = 0.1  # of the first `backward`, over the mean eigenvalue
_MATRIX_PACE = 0.1
_START_NOISE = 1e-3  # over the power of y


class Unfolded(eqx.Module):
    """`net(y)` is x after `layers` undamped steps, each with a denoiser of its own."""

    A: Frozen
    denoiser: Denoiser | PerStep
    layers: int = eqx.field(static=True)
    tied: bool = eqx.field(static=True)
    depth: Array | None

    def _assemble(
        self,
        A: Operator,
        layers: int,
        tied: bool,
        denoiser: DenoiserLike | None,
        is_shared: bool = False,
    ) -> None:
        self.A, self.layers, self.tied = Frozen(A), as_count(layers, "layers"), bool(tied)
        if not all(
            is_traced(v) or np.isfinite(v).all() for v in jax.tree.leaves(A) if eqx.is_array(v)
        ):
            raise ValueError("A is not finite: it holds NaN or infinity")
        one = denoisers.Shrinkage() if denoiser is None else denoisers.as_denoiser(denoiser)
        is_stacked = not is_shared and any(map(eqx.is_array, jax.tree.leaves(one)))
        made = constrain(PerStep([one] * self.layers) if is_stacked else one)
        if isinstance(one, denoisers.Shrinkage):
            shape = (self.layers,) * is_stacked + one.logits.shape
            curve = replaced(one, logits=Relative(one.logits, 2 * PACE, shape))
            made = replaced(made, values=curve) if is_stacked else curve
        self.denoiser, self.depth = made, None

    @abc.abstractmethod
    def _model(self, y: Array) -> tuple[Likelihood, Solver]:
        """The likelihood and the solver, of an unwrapped network."""

    def solve(self, y: Any, **options: Any) -> Solution:
        """The whole solution of one problem, after all layers. `options` go to `jamp.solve`."""
        net: PyTree = unwrap(self)
        if np.shape(y) != net.A.output_shape:
            raise ValueError(
                f"y has shape {np.shape(y)}, but A gives {net.A.output_shape}; for examples along "
                "a first axis, use jax.vmap(net)"
            )
        return solve(net.A, y, net.denoiser, *net._model(y), **options)

    def __call__(self, y: Any) -> Array:
        """For y in A's output shape; one more last axis holds separate problems."""
        y = as_numbers(y, "y")
        if y.shape[:-1] == unwrap(self.A).output_shape:
            x = jax.vmap(self, -1, -1)(y)
            if not is_traced(x) and (failed := np.argwhere(np.isnan(x))).size:
                self(y[..., failed[0, -1]])  # which raises the reason
            return x
        if self.depth is None:
            return self.solve(y).x
        solution = self.solve(y, save=_itself)
        is_valid = solution.status != int(Status.INVALID_INPUT)
        return jnp.where(is_valid, solution.history[self.depth - 1], jnp.nan)

    def up_to(self, depth: Count | int) -> Self:
        """The network that ends after `depth` layers, which may be traced."""
        if not isinstance(depth, jax.Array) and as_count(depth, "depth") > self.layers:
            raise ValueError(f"depth is {depth}, but the network has {self.layers} layers")
        return replaced(self, depth=jnp.asarray(depth))


def _itself(x: Array) -> Array:
    return x


@compiled
def _ridge_inverse(matrix: Array) -> Array:
    """B for which B A has a mean diagonal of 1, and is near the identity."""
    size = jnp.sqrt(jnp.mean(abs2(matrix)))
    left, values, right = jnp.linalg.svd(times(1 / size, matrix), full_matrices=False)
    gains = values / (values**2 + _RIDGE * jnp.mean(values**2))
    gains *= matrix.shape[1] / jnp.sum(gains * values) / size
    return matmul(times(gains[None], left), right).conj().T


class _UnfoldedAMP(Unfolded):
    backward: PyTree  # a `Relative`, in a `PerStep` unless tied; None if A stores no matrix
    gain: PerStep

    def _assemble_amp(self, A: Any, layers: int, tied: bool, denoiser: DenoiserLike | None) -> None:
        A = as_operator(A)
        self._assemble(A, layers, tied, denoiser)
        self.backward, self.gain = None, _per_layer(1.0, self.layers)
        if A.is_explicit:
            start = _ridge_inverse(A.matrix if isinstance(A, Dense) else A.to_matrix())
            unit = _MATRIX_PACE * jnp.sqrt(jnp.mean(abs2(start)))
            change = Relative(start, unit, start.shape if tied else (self.layers, *start.shape))
            self.backward = change if tied else replaced(self.gain, values=change)


@compiled
def _stable_gain(A: Operator) -> Scalar:
    """ISTA's step of 1 / |A|^2, over AMP's, which is the inverse of the mean eigenvalue."""
    probe = setup_probes(6, 1, A.input_shape, complex if A.is_complex else float)[0]
    values, shares = gauss_rule(A.forward, A.adjoint, probe, 20)
    return jnp.sum(shares * values) / jnp.max(values)


def _per_layer(value: Scalar | float, layers: int) -> PerStep:
    schedule = PerStep(jnp.full(layers, value))
    return replaced(schedule, values=Positive(schedule.values))


class LAMP(_UnfoldedAMP):
    """Learned AMP: e = y - A x + b_t e,  x = denoiser_t(x + gain_t B e, |e|^2 / M).

    B trains from a ridge inverse of A; it is one matrix if `tied`, else one for each layer. An
    operator that stores no matrix keeps its adjoint. b_t is the Onsager term times a learned
    factor. Each layer starts from a copy of `denoiser`, by default `denoisers.Shrinkage()`.
    Borgerding, Schniter and Rangan, AMP-inspired deep networks for sparse linear inverse
    problems, 2017.

    >>> import jamp
    >>> A = jamp.ensembles.IID(100, 200).sample(jax.random.key(0))
    >>> int(LAMP(A, 4)(A[:, 7]).argmax())
    7
    """

    onsager: PerStep

    def __init__(
        self, A: Any, layers: int, *, tied: bool = True, denoiser: DenoiserLike | None = None
    ) -> None:
        self._assemble_amp(A, layers, tied, denoiser)
        self.onsager = _per_layer(1.0 if self.backward is None else 0.6, self.layers)

    def _model(self, y: Array) -> tuple[Likelihood, Solver]:
        solver = AMP(1.0, backward=self.backward, gain=self.gain, onsager=self.onsager)
        return likelihoods.Gaussian(0.0), solver


class LISTA(_UnfoldedAMP):
    """Learned ISTA: x = soft(x + gain_t B (y - A x)), which is `LAMP` without its Onsager term.

    Each layer cuts at a learned multiple of the size of y - A x.
    Gregor and LeCun, Learning fast approximations of sparse coding, 2010. Chen, Liu, Wang and Yin,
    Theoretical linear convergence of unfolded ISTA and its practical weights and thresholds, 2018.

    >>> import jamp
    >>> A = jamp.ensembles.IID(100, 200).sample(jax.random.key(0))
    >>> int(LISTA(A, 4)(A[:, 7]).argmax())
    7
    """

    def __init__(
        self, A: Any, layers: int, *, tied: bool = True, denoiser: DenoiserLike | None = None
    ) -> None:
        A = as_operator(A)
        gain = 1.0 if A.is_explicit else _stable_gain(A)
        soft = denoisers.SoftThreshold(alpha=1.3 * gain)
        self._assemble_amp(A, layers, tied, soft if denoiser is None else denoiser)
        self.gain = _per_layer(gain, self.layers)

    def _model(self, y: Array) -> tuple[Likelihood, Solver]:
        return likelihoods.Gaussian(0.0), AMP(
            1.0, backward=self.backward, gain=self.gain, onsager=0
        )


class LDAMP(Unfolded):
    """Learned denoising AMP: plain `jamp.AMP`, in which only each layer's denoiser trains.

    For an A with independent entries, each denoiser's input is then x in Gaussian noise of a known
    variance, so `layer_sure` trains it without any x. `denoiser` is as in `LAMP`. If `tied`, all
    layers share it. Metzler, Mousavi, Heckel and Baraniuk, Unsupervised learning with Stein's
    unbiased risk estimator, 2018.

    >>> import jamp
    >>> A = jamp.ensembles.IID(100, 200).sample(jax.random.key(0))
    >>> int(LDAMP(A, 4)(A[:, 7]).argmax())
    7
    """

    def __init__(
        self, A: Any, layers: int, *, tied: bool = False, denoiser: DenoiserLike | None = None
    ) -> None:
        self._assemble(as_operator(A), layers, tied, denoiser, is_shared=tied)

    def _model(self, y: Array) -> tuple[Likelihood, Solver]:
        return likelihoods.Gaussian(0.0), AMP(PerStep(np.ones(self.layers)))


class LVAMP(Unfolded):
    """Learned VAMP: each layer is a ridge solve, through one SVD of a stored A, and a denoiser.

    The ridge's noise level, as a share of the power of y, trains; it is one number if `tied`, else
    one for each layer. `exact_variances` is as in `jamp.VAMP`: it needs fewer layers, at a QR
    decomposition each. `denoiser` and the paper are as in `LAMP`.

    >>> import jamp
    >>> A = jamp.ensembles.IID(100, 200).sample(jax.random.key(0))
    >>> int(LVAMP(A, 4)(A[:, 7]).argmax())
    7
    """

    noise: Positive | PerStep
    exact_variances: bool = eqx.field(static=True)

    def __init__(
        self,
        A: Any,
        layers: int,
        *,
        tied: bool = True,
        denoiser: DenoiserLike | None = None,
        exact_variances: bool = False,
    ) -> None:
        A, self.exact_variances = as_operator(A), bool(exact_variances)
        is_new = A.is_explicit and not (isinstance(A, Factorized) or exact_variances)
        self._assemble(Factorized(A) if is_new else A, layers, tied, denoiser)
        self.noise = Positive(_START_NOISE) if tied else _per_layer(_START_NOISE, self.layers)

    def _model(self, y: Array) -> tuple[Likelihood, Solver]:
        power = jnp.nan_to_num(jnp.mean(abs2(as_floating(y, "y"))), posinf=0)
        noise_var = jax.tree.map(lambda share: share * power.astype(share.dtype), self.noise)
        return likelihoods.Gaussian(noise_var), VAMP(
            PerStep(np.ones(self.layers)), exact_variances=self.exact_variances
        )
