"""Plug-and-play solvers. docs/imaging.md describes the options that they share."""
