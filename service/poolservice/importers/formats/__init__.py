"""One module for each format. Each turns what a file says into drafts, and nothing more."""
