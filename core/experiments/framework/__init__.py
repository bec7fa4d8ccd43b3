"""An experiment's parts, done here or on Ray."""
