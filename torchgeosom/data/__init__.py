"""Rows on their way in: checked, streamed to a device, drawn at random, and spread over processes."""
