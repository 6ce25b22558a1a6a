"""estigen: from a plant spec or recorded data to verified C and ONNX."""
