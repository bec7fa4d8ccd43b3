"""Looking inside a model: its neurons, its cost and its gradients."""
