"""DeepSeek Harness, driven through the protocol of its own web page."""
