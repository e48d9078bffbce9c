"""How well each reader shuffles data that is stored sorted by label."""
