"""Input rows: validation, streaming to a device, random sampling, and sharding over processes."""
