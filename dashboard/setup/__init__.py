"""The widgets of Set-up, with which a person brings a model and images."""
