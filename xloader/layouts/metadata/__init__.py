"""What each tool declares about the files that it writes, in their footers or in side files."""
