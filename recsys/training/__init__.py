"""The training loop, its steppers, and what starts them."""
