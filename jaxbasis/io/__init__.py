"""From users' files and AnnData to validated data, and from results to files."""
