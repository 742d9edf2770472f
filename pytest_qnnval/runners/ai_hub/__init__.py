"""Qualcomm AI Hub as a device: hosted boards without a shell, reached through the vendor's own client."""
