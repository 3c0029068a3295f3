"""Array arithmetic, Krylov methods and quadrature. Nothing here knows about inference."""
