"""The HTTP API and its web page, on Ray Serve."""
