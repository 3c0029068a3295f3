"""Approximate message passing."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jamp._engine import PerStep
from jamp._numerics.arrays import blend, energy, ratio, resolution, times, total
from jamp._numerics.convert import as_floating
from jamp.operators import Dense
from jamp.solvers._bulk import Bulk
from jamp.solvers._messages import UNINFORMED, MessagePassing, Messages, as_damping
from jamp.solvers._problem import Problem


def _as_weights(value: Any) -> Any:
    return (
        value
        if value is None or isinstance(value, PerStep)
        else as_floating(value, "AMP's weights")
    )


class AMP(MessagePassing):
    """y = A x + Gaussian noise, for A with independent, zero-mean entries of one variance.

        e = y - A x + (N / M) mean(dx/dr) e,    x = denoise(x + A^H e, |e|^2 / M)

    `damping` in (0, 1] is the weight of each new message; None adapts it. The other options make
    a layer of an unfolded network: an N by M matrix `backward` stands for A^H, `gain` multiplies
    it, and `onsager` multiplies the last term of e.
    Donoho, Maleki and Montanari, Message-passing algorithms for compressed sensing, 2009.

    >>> import jamp, jax
    >>> A = jamp.ensembles.IID(100, 200).sample(jax.random.key(0))
    >>> round(float(jamp.solve(A, A[:, 7], solver=AMP()).x[7]), 2)
    1.0
    """

    damping: Any = eqx.field(default=None, converter=as_damping)
    backward: Any = eqx.field(default=None, converter=_as_weights, kw_only=True)
    gain: Any = eqx.field(default=None, converter=_as_weights, kw_only=True)
    onsager: Any = eqx.field(default=None, converter=_as_weights, kw_only=True)

    @property
    def is_plain(self) -> bool:
        return self.backward is None and self.gain is None and self.onsager is None

    def survey(self, problem: Problem) -> Bulk:
        if not problem.is_white:
            raise TypeError(
                "AMP needs Gaussian noise, given or of one variance for all measurements: use "
                "solver=jamp.GAMP()"
            )
        return Bulk.of(problem, remove_mean=False, exact=False)

    def white_gain(self, problem: Problem) -> Array:
        return problem.survey.white_gain()

    def propose(self, problem: Problem, old: Messages, damping: Array) -> Messages:
        A, y, m = problem.A, problem.y, problem.count
        columns = problem.survey.columns
        column = ratio(total(columns), total(jnp.sign(columns)), 1.0)
        floor = resolution(y.dtype)

        p_var = column * ratio(total(jnp.sign(columns) * old.var), m)
        memory = times(p_var, old.s)
        p = A.forward(old.x) - (memory if self.onsager is None else times(self.onsager, memory))
        p_var, level = jnp.maximum(p_var, floor), jnp.maximum(ratio(energy(y - p), m), floor)
        if problem.prior.is_proximal:  # only this level makes the fixed point minimise its cost
            level = p_var + jnp.mean(problem.likelihood.value("noise_var", y.dtype))
        s, s_var = blend((old.s, old.s_var), (times(1 / level, y - p), 1 / level), damping)

        r_var = jnp.where(columns > 0, 1 / (column * jnp.mean(s_var)), UNINFORMED)
        anchor = blend(old.anchor, old.x, damping)
        step = times(
            r_var, A.adjoint(s) if self.backward is None else times(column, self._back(problem, s))
        )
        r = anchor + (step if self.gain is None else times(self.gain, step))
        p_var = jnp.full_like(old.p_var, p_var)
        return old._replace(r=r, r_var=r_var, anchor=anchor, p=p, p_var=p_var, s=s, s_var=s_var)

    def _back(self, problem: Problem, s: Array) -> Array:
        """`backward` times s, in the solver's units."""
        if self.backward.shape != problem.A.shape[::-1]:
            raise ValueError(
                f"AMP's backward must have shape {problem.A.shape[::-1]}, not {self.backward.shape}"
            )
        s = ratio(s, problem.A.rows).ravel()
        return Dense(self.backward).forward(s).reshape(problem.A.input_shape)
