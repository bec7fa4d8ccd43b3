"""An experiment's tasks, done here or on Ray."""
