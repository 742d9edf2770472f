"""What a project's files say: devices.toml, the SoC table and SDK layouts."""
