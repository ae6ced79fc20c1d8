"""Settings, commands, HTTP, the dashboard and the embedded broker."""
