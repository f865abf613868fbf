"""Pydantic models of the recipe and the cluster config. Unknown keys are errors."""
