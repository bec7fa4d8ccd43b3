"""Results as they are stored, and what judges them: measures, rules, the gate and comparisons. No torch."""
