"""Format-independent input: decompression, text, numbers, JSON and CSV."""
