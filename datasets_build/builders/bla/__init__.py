"""BLA: two true and two false sentences about one image."""
