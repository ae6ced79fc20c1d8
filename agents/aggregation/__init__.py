"""Groups engagement events: many likes in, a few notifications out."""
