"""How ranks are started and watched, and how they talk to each other."""
