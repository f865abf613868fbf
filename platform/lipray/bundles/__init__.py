"""Trained models as they are stored: the bundle, and the registry of its versions."""
