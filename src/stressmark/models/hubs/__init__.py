"""Models by name from timm, torchvision and Hugging Face, each with its own preprocessing and class names."""
