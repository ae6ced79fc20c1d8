"""What several providers share: HTTP, HTTP/2 and signing in."""
