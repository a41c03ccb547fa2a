"""Planning a bake, running its stages on Ray, and publishing the result."""
