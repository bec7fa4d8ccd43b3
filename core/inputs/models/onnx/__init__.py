"""ONNX files. onnxruntime gives every answer; a conversion to torch may give gradients."""
