"""A cluster config → the files that Ray, its launcher and KubeRay read."""
