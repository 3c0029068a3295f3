"""jamp beside its peers: `python -m bench.peers`."""
