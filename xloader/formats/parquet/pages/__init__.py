"""What all decoders need of a column chunk's pages: to find, fetch, check and decompress them."""
