"""devices.toml, the SoC table, SDK layouts and the cache folder."""
