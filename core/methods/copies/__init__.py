"""Finds images that are copies of one another, also after they were resized, cropped or saved again."""
