"""Action profiles and text-to-video prompts."""
