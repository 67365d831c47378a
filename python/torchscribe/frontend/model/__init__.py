"""What the evaluator knows: values, types, the heap and frames."""
