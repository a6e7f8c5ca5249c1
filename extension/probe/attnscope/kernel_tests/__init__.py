"""The worker of `attnscope test`. It runs the inputs that the engine sends, and judges nothing."""
