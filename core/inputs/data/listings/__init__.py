"""Which image files a folder or a label file holds, and under which labels."""
