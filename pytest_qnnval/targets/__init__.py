"""A device behind a transport: probe, lease, deployment and diagnosis."""
