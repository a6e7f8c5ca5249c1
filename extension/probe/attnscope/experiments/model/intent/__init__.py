"""Evidence of what the script means its model to do. With none, nothing is expected."""
