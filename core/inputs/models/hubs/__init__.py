"""Models from torchvision, timm and Hugging Face, each with its own size, normalisation and class names."""
