"""One plot a file, each giving SVG."""
