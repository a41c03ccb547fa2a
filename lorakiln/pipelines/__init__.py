"""All that writes to a store: baking on Ray, and the commands that look after the result."""
