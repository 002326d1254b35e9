"""Tables as the models see them: their schema, input batches, the target and tensors."""
