"""`strategy=pipeline`: each rank is a stage, which holds some consecutive layers of the model."""
