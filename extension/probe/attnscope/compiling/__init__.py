"""What becomes of code that the script gives to `torch.compile`."""
