"""Using a trained model: scoring rows, and `export`.

`Trained` opens a run. scoring.py opens rows for it, and scorer.py, with TensorFlow, turns a batch into logits. The
export is built by saved_model.py from the graph_ modules, and export.py checks it on the rows of probes.py.
"""
