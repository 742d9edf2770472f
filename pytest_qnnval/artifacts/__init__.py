"""Models, binaries, manifests, tensors and inputs."""
