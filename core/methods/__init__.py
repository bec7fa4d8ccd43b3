"""What the papers define: attacks, fuzzers, corruptions, coverage, selection, proofs, training and metrics."""
