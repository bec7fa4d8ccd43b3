"""The checks of `monitor`, which compare new images with a labelled reference."""
