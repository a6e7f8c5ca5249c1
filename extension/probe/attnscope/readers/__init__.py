"""One reader for each way of writing attention. Each turns a call into a `Request`."""
