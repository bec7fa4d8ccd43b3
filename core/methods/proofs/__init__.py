"""Lower bounds on robustness. `prover` is the way in; whatever cannot be bounded is refused."""
