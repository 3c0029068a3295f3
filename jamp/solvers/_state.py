"""The types of a state's fields, which say how they scale with x and z; and the common state."""

from typing import Annotated, NamedTuple, TypeAlias

from jaxtyping import PyTree

from jamp._engine import Role
from jamp._numerics.types import Flag, LikeX, LikeZ, RealLikeX, RealLikeZ

X: TypeAlias = Annotated[LikeX, Role(x=1)]
XVar: TypeAlias = Annotated[RealLikeX, Role(x=2)]
Z: TypeAlias = Annotated[LikeZ, Role(z=1)]
ZVar: TypeAlias = Annotated[RealLikeZ, Role(z=2)]
Score: TypeAlias = Annotated[LikeZ, Role(z=-1)]
Curvature: TypeAlias = Annotated[RealLikeZ, Role(z=-2)]


class Estimate(NamedTuple):
    """All that EM, damping and `Solution` read of a solver's state.

    The denoiser saw r = x + N(0, r_var), and gave `x` and `x_var`. The likelihood saw
    z ~ N(p, p_var), and gave its score `s` and its curvature `s_var`. One number may stand for all
    entries of a variance, and a solver leaves out what it does not compute.
    """

    x: X
    x_var: XVar | None
    r: X
    r_var: XVar
    p: Z
    p_var: ZVar
    s: Score | None = None
    s_var: Curvature | None = None
    extras: dict[str, PyTree] = {}  # noqa: RUF012
    """What else has been estimated, by name: learned parameters, layers or gains."""
    in_transit: Flag | bool = False
    """Whether the run must go on, even if x stands still."""

    @property
    def messages(self) -> tuple[X, XVar, X, XVar, Z, ZVar, Score, Curvature]:
        """The first eight fields, with which a message-passing solver's state begins."""
        return self[:8]  # type: ignore[return-value]
