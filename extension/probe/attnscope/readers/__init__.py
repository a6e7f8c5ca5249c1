"""One reader for each way of writing attention. Each makes an `AttentionCall`."""
