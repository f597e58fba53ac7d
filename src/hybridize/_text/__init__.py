"""Text models: a generator of token ids in a file, with its tokenizer and chat template."""
