"""The checks of the audit, a module for each, and the clean pass that feeds them all."""
