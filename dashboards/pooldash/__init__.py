"""The web pages, and the server that shows them beside the API."""
