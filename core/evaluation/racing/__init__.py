"""The adaptive search: pairs of an image and a rival class race, and those nearest to breaking get the passes."""
