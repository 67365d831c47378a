"""From a live function to its checked and desugared syntax tree."""
