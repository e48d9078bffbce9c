"""`xloader convert`: the same rows in the same order, as shards of another format or size."""
