"""One module for each page: its address, its route, and what it gathers for its template."""
